"""The default model, which tunes itself as it learns."""

from dataclasses import dataclass

from streamnb.errors import SettingsError
from streamnb.inputs.parser import Routing
from streamnb.kernels.adaptive.variant import ADAPTIVE
from streamnb.kernels.parsing.cells import CATEGORY, NUMBER, TEXT
from streamnb.kernels.scoring.steps import JUDGE, LEARN, PREDICT
from streamnb.models.base import NaiveBayes
from streamnb.models.settings import CountSmoothing
from streamnb.text.settings import TextSettings


@dataclass(kw_only=True, eq=False, repr=False)
class AdaptiveNB(CountSmoothing, NaiveBayes, TextSettings):
    """The default: several Naive Bayes views of each field, blended by weights learned online.

    It needs no tuning, is calibrated and follows drift. `alpha` scales its built-in smoothing.

    >>> model = AdaptiveNB()
    >>> model.learn_one({"subject": "refund my order", "plan": "free", "amount": 20}, "billing")
    >>> model.learn_one({"subject": "the app crashes", "plan": "pro"}, "bugs")
    >>> model.predict_one({"subject": "it crashes again", "plan": "pro"})
    'bugs'
    """

    ngrams: int = 2
    weighting: str = "binary"

    name = "adaptive"
    _variant = ADAPTIVE
    _routing = Routing(TEXT, NUMBER, CATEGORY, short_string_kind=CATEGORY)
    _learning = PREDICT | JUDGE | LEARN

    @property
    def _unlearns_exactly(self) -> bool:
        return False

    def table_state(self) -> dict[str, float]:
        state = super().table_state()
        if not 1e-6 <= state["alpha"] <= 1e6:
            raise SettingsError("the adaptive model needs an alpha from 1e-6 to 1e6")
        return state

    def _feature_state(self) -> dict[str, float]:
        return {"keeps_punctuation": True, "buckets_numbers": True}
