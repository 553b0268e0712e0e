"""The settings of every stage after the first, from a recipe's tables."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from spantag_core.errors import SpantagError
from spantag_core.models.config import ModelConfig
from spantag_core.models.encoders.encoded_network import BILSTM
from spantag_core.settings import parse_settings
from spantag_core.training.recipe import Recipe
from spantag_core.training.schedule import TrainingSettings
from spantag_core.training.smp.minimum_risk import RiskSettings
from spantag_core.training.smp.predictor import PredictorSettings

_LOOP_KEYS = {field.name for field in fields(TrainingSettings)}


@dataclass(frozen=True)
class Plan:
    """Each stage's loop is the recipe's `training`, changed by the stage's table; None if it has 0 epochs."""

    predictor: PredictorSettings
    risk: RiskSettings
    predictor_loop: TrainingSettings | None
    minimum_risk_loop: TrainingSettings | None
    adaptation_loop: TrainingSettings | None

    @classmethod
    def from_recipe(cls, recipe: Recipe, segmenter: ModelConfig) -> "Plan":
        """Unless it names another, the predictor takes the segmenter's pretrained encoder."""
        tables = recipe.tables
        encoder = segmenter.settings.get("encoder", BILSTM)
        own = {key: value for key, value in tables["predictor"].items() if key not in _LOOP_KEYS}
        loop = {key: value for key, value in tables["predictor"].items() if key in _LOOP_KEYS}
        source = {"encoder": "" if encoder == BILSTM else encoder}
        predictor = parse_settings(PredictorSettings, source | own, "predictor")
        # The segmenter's schedule suits neither kind of predictor.
        if predictor.encoder and predictor.pretrained:
            loop = {"epochs": 1, "learning_rate": 5e-5} | loop
        else:
            loop = {"epochs": 10, "learning_rate": 0.128 / predictor.width} | loop
        return cls(
            predictor,
            parse_settings(RiskSettings, tables["risk"], "risk"),
            _loop(recipe, loop, "predictor"),
            _loop(recipe, tables["minimum_risk"], "minimum_risk"),
            _loop(recipe, tables["adaptation"], "adaptation"),
        )


def _loop(recipe: Recipe, changes: Mapping[str, Any], table: str) -> TrainingSettings | None:
    if changes.get("epochs") == 0:
        return None
    inherited = recipe.training | ({"batch_units": 0} if "batch_sentences" in changes else {})
    try:
        return parse_settings(TrainingSettings, {**inherited, **changes}, table)
    except SpantagError as error:
        raise SpantagError(str(error).replace("training.", f"{table}.")) from None
