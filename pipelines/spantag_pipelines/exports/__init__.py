"""Tagged text in the formats that translation and search tools read. Nothing here imports Beam.

Each format turns a batch of rows into an Arrow string per record, with no Python object per word.
"""
