"""The options that say which model to use and how to read a stream for it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from streamnb.consumers.options.option import option
from streamnb.errors import SettingsError
from streamnb.support.spans import parse_duration

if TYPE_CHECKING:
    from streamnb import NaiveBayes

ModelName = Literal[
    "adaptive", "multinomial", "bernoulli", "complement", "categorical", "gaussian", "mixed"
]
DEFAULT_MODEL = "adaptive"
RETRACT = "retract"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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


@dataclass(kw_only=True)
class DecisionOptions:
    """How probabilities become a prediction, and what is written with it."""

    id: str = option("id", "The field that names a message.", metavar="FIELD")
    positive: str | None = option(
        None, "The class being looked for.", metavar="CLASS", output_only=True
    )
    threshold: float | None = option(
        None, "Predict --positive from this probability.", metavar="P", output_only=True
    )
    min_confidence: float = option(
        0.0, "Mark predictions below this as unsure.", metavar="P", output_only=True
    )
    explain: bool = option(False, "Add the reasons to each prediction.", output_only=True)
    passthrough: list[str] = option(
        [], "Copy this field into predictions.", metavar="FIELD", output_only=True
    )

    def __post_init__(self) -> None:
        if self.threshold is not None and self.positive is None:
            raise SettingsError("--threshold needs --positive, the class that it applies to")
        for name in ("threshold", "min_confidence"):
            if not 0 <= (getattr(self, name) or 0) <= 1:
                raise SettingsError(f"{flag(name)} is a probability, from 0 to 1")


@dataclass(kw_only=True)
class StreamOptions(DecisionOptions):
    label: str = option("label", "The field that holds the label.", metavar="FIELD")
    time: str = option("ts", "The field that holds the time.", metavar="FIELD")
    weight: str | None = option(None, "The field that holds a sample weight.", metavar="FIELD")
    case_sensitive_labels: bool = option(False, "Keep labels apart that differ only in case.")
    label_map: Path | None = option(
        None, "Rename or merge classes: a JSON object, TOML, or old,new lines.", metavar="FILE"
    )
    label_wait: str = option("7d", "How long a message waits for a late label.", metavar="DURATION")
    default_label: str | None = option(
        None, "Learn a message as this when its wait ends with no label.", metavar="CLASS"
    )
    confirm_predictions: bool = option(
        False, "Learn a message as predicted when its wait ends with no label."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_duration(self.label_wait)
        if self.default_label is not None and self.confirm_predictions:
            raise SettingsError("choose either --default-label or --confirm-predictions")
