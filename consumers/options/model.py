"""The options that say which model to use, and with which settings."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from streamnb.consumers.options.option import flag, option
from streamnb.errors import SettingsError
from streamnb.models import MODEL_CLASSES
from streamnb.models.settings import ALL_SETTINGS

if TYPE_CHECKING:
    from streamnb.models.base import NaiveBayes

ModelName: Any = Literal[*MODEL_CLASSES]
DEFAULT_MODEL = "adaptive"

_SETTINGS = {
    field.name: field.metadata
    for group in ALL_SETTINGS
    for field in dataclasses.fields(group)
    if field.metadata
}
_Class = TypeVar("_Class", bound=type)


def setting_option(name: str) -> Any:
    """Return the option for a model's setting. Its default stands for "not given"."""
    declared = _SETTINGS[name]
    unset = {list[str]: [], bool: False}.get(declared["type"])
    return option(unset, declared["help"], metavar=declared["metavar"])


def _with_settings(options: _Class) -> _Class:
    """Add an option for each setting to a class that is about to become a dataclass."""
    for name, declared in _SETTINGS.items():
        hint, field = declared["type"], setting_option(name)
        options.__annotations__[name] = hint | None if field.default is None else hint
        setattr(options, name, field)
    return options


@dataclass(kw_only=True)
@_with_settings
class ModelOptions:
    """Which model to use, with an option for each setting that `models/settings.py` declares.

    Unset options take the saved model's value or, for a new model, its default.
    """

    model: ModelName | None = option(None, f"Default: {DEFAULT_MODEL}.")
    load: Path | None = option(None, "Start from this model file.", metavar="MODEL")

    def build(self, saved: "NaiveBayes | None" = None) -> "NaiveBayes":
        """Return `saved`, `--load`'s model or a new one. Raises if the options contradict it."""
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
            name: value
            for name in _SETTINGS
            if (value := getattr(self, name)) not in (None, []) and value is not False
        }
        return given | ({"prior": parse_prior(given["prior"])} if "prior" in given else {})


def parse_prior(given: list[str]) -> str | dict[str, float]:
    """Return the `prior` setting that the values of `--prior` spell."""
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
