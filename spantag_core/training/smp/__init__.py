"""Segment, Mask, and Predict (Maimaiti et al., EMNLP 2021): minimum risk training by a masked predictor."""
