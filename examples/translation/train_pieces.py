"""Train SentencePiece on segmented text, whose spaces keep each piece inside one word.

python train_pieces.py CORPUS MODEL_PREFIX
"""

import sys
from pathlib import Path

import sentencepiece


def main(corpus: str, prefix: str) -> None:
    sentencepiece.SentencePieceTrainer.train(
        input=[corpus], model_prefix=prefix, model_type="bpe", vocab_size=300, minloglevel=2
    )
    model = sentencepiece.SentencePieceProcessor(model_file=f"{prefix}.model")
    with Path(corpus).open(encoding="utf-8") as lines:
        print(" ".join(model.encode(next(lines), out_type=str)))


if __name__ == "__main__":
    main(*sys.argv[1:])
