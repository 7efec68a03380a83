"""Streaming Naive Bayes. See the README, or `help()` on a model."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamnb.models.adaptive import AdaptiveNB
    from streamnb.models.base import NaiveBayes
    from streamnb.models.bernoulli import BernoulliNB
    from streamnb.models.catalog import load, loads
    from streamnb.models.categorical import CategoricalNB
    from streamnb.models.complement import ComplementNB
    from streamnb.models.gaussian import GaussianNB
    from streamnb.models.mixed import MixedNB
    from streamnb.models.multinomial import MultinomialNB

__all__ = [
    "AdaptiveNB",
    "BernoulliNB",
    "CategoricalNB",
    "ComplementNB",
    "GaussianNB",
    "MixedNB",
    "MultinomialNB",
    "NaiveBayes",
    "load",
    "loads",
]


def __getattr__(name: str) -> Any:
    # Importing numba waits until a model is wanted, so that `streamnb --help` is quick.
    if name in __all__:
        return getattr(importlib.import_module("streamnb.models.catalog"), name)
    raise AttributeError(f"module 'streamnb' has no attribute {name!r}")
