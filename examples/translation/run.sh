#!/bin/sh
# From a parallel corpus to aligned files and a SentencePiece model.
#
#     pip install sentencepiece
#     sh examples/translation/run.sh WORK
set -eu
here=$(dirname "$0")
work=${1:?name a folder for the results}

# pairs.tsv has no header, and the Chinese is in column 2.
spantag run "$here/pairs.tsv" --text-field 2 --output "$work/tagged"

# The same lines with column 2 segmented; then each side alone. Line N is line N in all three.
spantag export "$work/tagged" --format text --output "$work/pairs.tsv"
spantag export "$work/tagged" --format text --fields 1 --output "$work/corpus.en"
spantag export "$work/tagged" --format text --fields 2 --output "$work/corpus.zh"

python "$here/train_pieces.py" "$work/corpus.zh" "$work/zh"
