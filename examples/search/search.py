"""Index a `pyserini` export with bm25s, and print the best document for each line of query terms.

spantag tag --format search QUERY | python search.py COLLECTION
"""

import json
import sys
from pathlib import Path

import bm25s


def main(collection: str) -> None:
    with Path(collection).open(encoding="utf-8") as lines:
        documents = [json.loads(line) for line in lines]
    index = bm25s.BM25()
    index.index([document["contents"].split() for document in documents], show_progress=False)
    for query in sys.stdin:
        found, scores = index.retrieve([query.split()], k=1, show_progress=False)
        print(documents[found[0, 0]]["id"] if scores[0, 0] > 0 else "", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
