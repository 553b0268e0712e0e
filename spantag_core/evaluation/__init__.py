"""Accuracy and significance, as pure functions of corpus tables. Scores are in per cent."""

from spantag_core.evaluation.scores import Score, Scores, score
from spantag_core.evaluation.significance import PairedTest, paired_test

__all__ = ["PairedTest", "Score", "Scores", "paired_test", "score"]
