"""The models and settings to try, from `--compare` and back to a config file."""

import dataclasses
import itertools
import json
import shlex
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from streamnb.consumers.options.model import ModelOptions
from streamnb.consumers.options.stream import StreamOptions
from streamnb.errors import SettingsError
from streamnb.models import MODEL_CLASSES

_MOST_CANDIDATES = 100
_STREAM_SETTINGS = ("threshold", "weight", "label_wait", "default_label", "confirm_predictions")
"""Only these stream options may differ between candidates: the rest change what is scored."""
_COMMAS_INSIDE = ("keep_pos", "drop_pos", "prior", "text", "categorical", "numeric", "ignore")


class Candidate(NamedTuple):
    """A model and settings to try, named by how they differ from the options given."""

    name: str
    model: ModelOptions
    stream: StreamOptions

    def config(self, model_name: str) -> str:
        """Return these settings as TOML, for `--config`."""
        lines = []
        for group in (dataclasses.replace(self.model, model=model_name), self.stream):
            defaults = type(group)()
            for name, value in vars(group).items():
                if value != getattr(defaults, name) and name != "explain":
                    plain = str(value.resolve()) if isinstance(value, Path) else value
                    # JSON's spelling of these values is TOML's, but for one control character.
                    spelled = json.dumps(plain, ensure_ascii=False).replace("\x7f", r"\u007f")
                    lines.append(f"{name.replace('_', '-')} = {spelled}\n")
        return "".join(lines)


def candidates(specs: list[str], model: ModelOptions, stream: StreamOptions) -> list[Candidate]:
    """Return the candidates that specs make of the options. A lone one is set against those."""
    changes: dict[_Change, None] = {}
    for change in itertools.chain.from_iterable(map(_expand, specs)):
        changes[change] = None
        if len(changes) > _MOST_CANDIDATES:
            raise SettingsError(f"--compare takes at most {_MOST_CANDIDATES} candidates")
    if len(changes) < 2:
        changes = {(): None, **changes}
    return [_candidate(change, model, stream) for change in changes]


_Change = tuple[tuple[str, str], ...]


def _expand(spec: str) -> Iterator[_Change]:
    try:
        words = shlex.split(spec)
    except ValueError as error:
        raise SettingsError(f"--compare {spec!r}: {error}") from None
    choices = []
    for word in words:
        key, equals, values = word.removeprefix("--").partition("=")
        name = key.replace("-", "_") if equals else "model"
        if word == "all":
            values = ",".join(MODEL_CLASSES)
        elif not equals:
            values = word
        alternatives = [values] if name in _COMMAS_INSIDE else values.split(",")
        choices.append([(name, value) for value in dict.fromkeys(alternatives)])
    return itertools.product(*choices)


def _candidate(change: _Change, model: ModelOptions, stream: StreamOptions) -> Candidate:
    of_model, of_stream = dict(vars(model)), dict(vars(stream))
    hints = typing.get_type_hints(ModelOptions) | typing.get_type_hints(StreamOptions)
    for name, text in change:
        values = of_stream if name in _STREAM_SETTINGS else of_model
        if name not in values:
            raise SettingsError(f"--compare cannot vary {name.replace('_', '-')!r}")
        if isinstance(values[name], list):
            items = [text] if name == "prior" else text.split(",")
            values[name] = [*values[name], *items]
        else:
            values[name] = _parse(name, text, hints[name])
    words = [v if name == "model" else f"{name.replace('_', '-')}={v}" for name, v in change]
    title = " ".join(words) or "as given"
    return Candidate(title, ModelOptions(**of_model), StreamOptions(**of_stream))


def _parse(name: str, text: str, hint: Any) -> Any:
    if text == "none" and type(None) in typing.get_args(hint):
        return None
    if hint == Path | None:
        return Path(text)
    try:
        return msgspec.convert(
            "0" * (hint == float | None and text[:1] == ".") + text, hint, strict=False
        )
    except msgspec.ValidationError:
        literals = [a for a in typing.get_args(hint) if typing.get_origin(a) is Literal]
        known = "".join(f": choose from {', '.join(typing.get_args(a))}" for a in literals)
        raise SettingsError(f"--compare: {text!r} is not a valid {name}{known}") from None
