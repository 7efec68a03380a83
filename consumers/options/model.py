"""The options that say which model to use, and with which settings."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from streamnb.consumers.options.option import flag, option
from streamnb.errors import SettingsError

if TYPE_CHECKING:
    from streamnb import NaiveBayes

ModelName = Literal[
    "adaptive", "multinomial", "bernoulli", "complement", "categorical", "gaussian", "mixed"
]
DEFAULT_MODEL = "adaptive"


def prior_option() -> Any:
    """The one setting of a model that `predict` takes too."""
    return option([], "A class's true share (spam=0.02), or uniform.", metavar="C=P")


@dataclass(kw_only=True)
class ModelOptions:
    """Unset options take the saved model's value or, for a new model, its default."""

    model: ModelName | None = option(None, f"Default: {DEFAULT_MODEL}.")
    load: Path | None = option(None, "Start from this model file.", metavar="MODEL")
    alpha: float | None = option(None, "Smoothing of counts. Default: 1.")
    var_smoothing: float | None = option(None, "Smoothing of variances. Default: 1e-9.")
    half_life: str | None = option(
        None, "Forget by half over this many messages or this long: 10000, 7d.", metavar="SPAN"
    )
    max_terms: int | None = option(None, "Evict beyond this many terms. Default: 4,000,000.")
    prior: list[str] = prior_option()
    text: list[str] = option([], "Read this field as text.", metavar="FIELD")
    categorical: list[str] = option([], "Read this field as a category.", metavar="FIELD")
    numeric: list[str] = option([], "Read this field as a number.", metavar="FIELD")
    ignore: list[str] = option([], "Leave this field out.", metavar="FIELD")
    only: bool = option(False, "Use the declared fields alone.")
    tokenizer: Literal["unicode", "jieba"] | None = option(None, "Default: unicode.")
    user_dict: Path | None = option(None, "Your own words, in jieba's format.", metavar="FILE")
    keep_pos: str | None = option(None, "Keep Chinese words with these tags: n,v.", metavar="TAGS")
    drop_pos: str | None = option(None, "Drop Chinese words with these tags: c,q.", metavar="TAGS")
    stop_words: Path | None = option(None, "Words to leave out, one to a line.", metavar="FILE")
    ngrams: int | None = option(None, "Add runs of up to N adjacent terms.", metavar="N")
    combine: int | None = option(None, "Add unordered sets of up to N terms.", metavar="N")
    combine_window: int | None = option(None, "Combine within N terms. Default: 8.", metavar="N")
    weighting: Literal["count", "binary", "tfidf"] | None = option(None, "How terms are counted.")

    def build(self, saved: "NaiveBayes | None" = None) -> "NaiveBayes":
        """A new model; or `saved` or else `--load`'s, which must agree with the options given."""
        from streamnb.models.catalog import MODELS, load
        from streamnb.models.store import ADJUSTABLE

        saved = saved or (load(self.load) if self.load else None)
        name = self.model or (saved.name if saved else DEFAULT_MODEL)
        if name not in MODELS:
            raise SettingsError(f"--model is one of {', '.join(MODELS)}: got {name!r}")
        if saved and name != saved.name:
            raise SettingsError(f"the saved model is {saved.name}, not {name}: drop --model")
        given = self._given()
        usable = {field.name for field in dataclasses.fields(MODELS[name])}
        usable -= {"max_terms"} if name == "gaussian" else set()
        if ignored := [flag(setting) for setting in given if setting not in usable]:
            raise SettingsError(f"the {name} model would ignore {', '.join(ignored)}")
        asked = MODELS[name](**(saved.parameters if saved else {}) | given)
        if "combine_window" in given and asked.settings["combine"] == 1:
            raise SettingsError("--combine-window needs --combine")
        if not saved:
            return asked
        if differences := asked.disagreements(saved):
            raise SettingsError(
                f"the options disagree with the saved model ({'; '.join(differences)}): "
                "drop them, or start a new model"
            )
        changed = {
            s: asked.settings[s] for s in ADJUSTABLE if asked.settings[s] != saved.settings[s]
        }
        return saved.adjusted(**changed) if changed else saved

    def _given(self) -> dict[str, Any]:
        given = {
            field.name: value
            for field in dataclasses.fields(ModelOptions)
            if (value := getattr(self, field.name)) not in (None, [])
            and value is not False
            and field.name not in ("model", "load")
        }
        return given | ({"prior": parse_prior(self.prior)} if self.prior else {})


def parse_prior(given: list[str]) -> str | dict[str, float]:
    if given in (["uniform"], ["learned"]):
        return given[0]
    shares = {}
    for item in given:
        for entry in item.split(",") if item.count(",") == item.count("=") - 1 else [item]:
            label, _, share = entry.rpartition("=")
            try:
                shares[label.strip()] = float(share)
            except ValueError:
                label = ""
            if not label.strip():
                raise SettingsError(f"--prior takes CLASS=SHARE, as in spam=0.02: got {entry!r}")
    return shares
