"""A model as a thing to keep: built from settings, looked into, copied, merged and saved."""

import dataclasses
import math
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar
from weakref import WeakSet

from streamnb.engine.engine import Engine
from streamnb.engine.snapshot import Snapshot
from streamnb.engine.statistics import Statistics
from streamnb.engine.storage import TableSpec
from streamnb.errors import LimitError, SettingsError
from streamnb.evaluation.explanation import strongest_terms
from streamnb.inputs.extractor import WEIGHTINGS, Extractor
from streamnb.inputs.parser import MessageParser, Routing
from streamnb.kernels.parsing.cells import CATEGORY, COUNT, IGNORED, KINDS, NUMBER, PRIOR, TEXT
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables import layout as tables
from streamnb.models.settings import DECLARATIONS, Settings
from streamnb.persistence import model_file
from streamnb.support.files import replacing
from streamnb.support.labels import label_key
from streamnb.support.locks import model_lock
from streamnb.support.spans import parse_span
from streamnb.text.settings import TextSettings

OWN_TOKENIZER = "own:"  # Starts the saved name of a user's tokenizer.

ADJUSTABLE = ("prior", "max_terms")  # These can change without changing what the statistics mean.

_DECLARED_KINDS = dict(zip(DECLARATIONS, (TEXT, CATEGORY, NUMBER, IGNORED), strict=True))
_PRIORS = {"learned": tables.LEARNED_PRIOR, "uniform": tables.UNIFORM_PRIOR}
_CARRIED = ("case_sensitive_labels", "stream_header")

Checked = TypeVar("Checked")


class FieldSummary(NamedTuple):
    """What a model holds of one field."""

    name: str
    kind: str
    messages: float
    terms: int


@dataclass(kw_only=True, eq=False, repr=False)
class StoredModel(Settings):
    """The half of a model that does not learn or predict. `NaiveBayes` adds the other half."""

    name: ClassVar[str]  # As `--model` spells it.
    _variant: ClassVar[Variant]
    _routing: ClassVar[Routing]
    _unusable: ClassVar[tuple[str, ...]] = ()  # Declarations that the model could only ignore.

    def __post_init__(self) -> None:
        self._normalize()
        if isinstance(self, TextSettings):
            self._normalize_text()
        for declaration in self._unusable:
            if getattr(self, declaration):
                raise SettingsError(f"the {self.name} model cannot use {declaration} fields")
        self.case_sensitive_labels: bool | None = None
        """A model that a stream has fed compares labels as text, with or without their case."""
        self.stream_header: Mapping[str, Any] = {}
        """What the model's file said of a stream is carried unread, so that `save` keeps it."""
        self.lock = model_lock()
        self.engine = self.new_engine()
        self._parser = self._own_parser()
        self._stream_parsers: WeakSet[MessageParser] = WeakSet()
        """While a stream has a parser, it may also be holding on to class numbers."""

    def declared_kinds(self) -> dict[str, int]:
        """Return the kernels' kind for each field that the settings declare."""
        return {
            name: kind
            for option, kind in _DECLARED_KINDS.items()
            for name in getattr(self, option) or ()
        }

    def table_state(self) -> dict[str, float]:
        """Return the settings as the kernels' tables hold them."""
        length, in_seconds = parse_span(self.half_life) if self.half_life else (math.inf, False)
        return {
            "prior": _PRIORS[self.prior] if isinstance(self.prior, str) else tables.FIXED_PRIOR,
            "rate": 1 / length,
            "in_seconds": in_seconds,
            "max_terms": self.max_terms,
            "alpha": self._smoothing("alpha", 1.0),
            "var_smoothing": self._smoothing("var_smoothing", 0.0),
            "shared_floor": getattr(self, "shared_floor", False),
        }

    def _smoothing(self, name: str, default: float) -> float:
        value: Any = getattr(self, name, default)
        if isinstance(value, str | None) or not (value == 0 or 1e-30 <= value <= 1e30):
            raise SettingsError(f"{name} must be 0 or a positive number: got {value!r}")
        return float(value)

    def _own_parser(self) -> MessageParser:
        return self._new_parser(self._routing, self.declared_kinds(), plain_text=True)

    def _new_parser(
        self, routing: Routing, kinds: Mapping[str, int], **settings: Any
    ) -> MessageParser:
        features = Extractor(
            self._text, **self._feature_state(), has_bags=routing.number_kind == COUNT
        )
        return MessageParser(routing, self._text, kinds, features, only=self.only, **settings)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__ and "engine" in self.__dict__:
            raise AttributeError(f"{name} is fixed once a model is made: use clone() or adjusted()")
        super().__setattr__(name, value)

    @property
    def _text(self) -> TextSettings:
        return self if isinstance(self, TextSettings) else TextSettings()

    def _feature_state(self) -> dict[str, float]:
        return {}

    def new_engine(self) -> Engine:
        """Return an engine with these settings and nothing learned."""
        fixed = {} if isinstance(self.prior, str) else self.prior
        weighting = self._feature_state().get("weighting", WEIGHTINGS[self._text.weighting])
        return Engine(TableSpec(self._variant, self.table_state(), fixed, int(weighting)))

    def stream_parser(self, picks: Sequence[str], ignore: Sequence[str]) -> MessageParser:
        """Return a parser for a stream, where a number is a field and never a term's count."""
        routing = self._routing
        if routing.number_kind == COUNT:
            routing = routing._replace(number_kind=IGNORED, boolean_kind=routing.string_kind)
        kinds = dict.fromkeys(ignore, IGNORED) | self.declared_kinds()
        parser = self._new_parser(routing, kinds, picks=picks)
        self._stream_parsers.add(parser)
        return parser

    def _drop_unused(self) -> bool:
        """Free the places of classes and fields that unlearning emptied. Say if any were."""
        if self._stream_parsers or not any(self.engine.statistics.unused_shares()):
            return False
        snapshot = self.engine.snapshot()
        if (smaller := snapshot.without_unused()) is not snapshot:
            self.engine.resume(smaller)
        return smaller is not snapshot

    def _within_limits(self, check: Callable[[], Checked]) -> Checked:
        """Return what `check` does. If it meets a limit, try to free some places first."""
        try:
            return check()
        except LimitError:
            if not self._drop_unused():
                raise
        return check()

    @property
    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def settings(self) -> dict[str, Any]:
        """Return the settings as a model file holds them."""
        settings = self.parameters
        if callable(tokenizer := settings.get("tokenizer")):
            name = getattr(tokenizer, "__name__", type(tokenizer).__name__)
            settings["tokenizer"] = OWN_TOKENIZER + name
        return settings

    @property
    def learned(self) -> int:
        """Return the number of messages learned, less those unlearned."""
        return int(self.engine.statistics.state["learned"])

    @property
    def n_terms(self) -> int:
        return int(self.engine.statistics.state["live_terms"])

    @property
    def class_counts(self) -> dict[Any, int]:
        """Return the number of messages learned for each class, whatever their weights and ages."""
        with self.lock:
            statistics = self.engine.statistics
            counts = statistics.arrays.classes["messages"].tolist()
            return {label: n for label, n in zip(statistics.labels, counts, strict=False) if n}

    @property
    def fields(self) -> list[FieldSummary]:
        """Return the fields that hold something, in order of first appearance."""
        with self.lock:
            statistics = self.engine.statistics
            weights = statistics.arrays.pooled["weight"][:, 0]
            terms = statistics.arrays.fields["terms"]
            return [
                FieldSummary(name, KINDS[kind], float(weights[number]), int(terms[number]))
                for (name, kind), number in statistics.field_numbers().items()
                if kind != PRIOR and weights[number]
            ]

    def strongest_terms(self, count: int = 10) -> dict[Hashable, list[tuple[str, float]]]:
        """Return each class's most telling terms, with their log-odds against the other classes."""
        return strongest_terms(self.snapshot(), self._variant, count)

    def snapshot(self) -> Snapshot:
        with self.lock:
            if self.engine.statistics.state["alarm"]:  # A file cannot hold one.
                self.engine.finish_pending()
            return self.engine.snapshot()

    def disagreements(self, other: "StoredModel") -> list[str]:
        """Return the differences in settings that give two models' statistics other meanings."""
        if self.name != other.name:
            return [f"model {self.name} against {other.name}"]
        ours, theirs = self.settings, other.settings
        return [
            f"{name} {ours[name]!r:.60} against {theirs[name]!r:.60}"
            for name in ours
            if name not in ADJUSTABLE and ours[name] != theirs[name]
        ]

    def merge(self, other: "StoredModel") -> Self:
        """Add what `other` has learned to this model, in place.

        Raises ValueError, changing nothing, if they have too many fields or classes together.
        """
        if differences := self.disagreements(other):
            raise SettingsError(f"cannot merge models that differ: {'; '.join(differences)}")
        snapshot = other.snapshot()
        with self.lock:
            snapshot = self._fitted(snapshot)
            self.engine.merge(snapshot, self.spell_labels(snapshot.labels))
        return self

    def _fitted(self, other: Snapshot) -> Snapshot:
        """Return statistics that fit in this model, if need be without what either left unused."""

        def checked() -> Snapshot:
            self.engine.statistics.check_merge(other, self.spell_labels(other.labels))
            return other

        try:
            return checked()
        except LimitError:
            other = other.without_unused()
            return self._within_limits(checked)

    def spell_labels(self, labels: Sequence[Hashable]) -> list[Hashable]:
        """Return another model's labels as this one spells them, if a stream has fed it."""
        if (case_sensitive := self.case_sensitive_labels) is None:
            return list(labels)
        own = reversed(self.engine.statistics.labels)
        spelled = {label_key(label, case_sensitive): label for label in own}
        return [spelled.get(label_key(label, case_sensitive), label) for label in labels]

    def rename_classes(self, renames: Mapping[Any, Any]) -> None:
        """Give classes new labels, in place. Classes given the same label are merged."""
        with self.lock:
            labels = [renames.get(old, old) for old in self.engine.statistics.labels]
            if labels != self.engine.statistics.labels:
                self.engine.resume(self.snapshot(), labels)

    def adjusted(self, **settings: Any) -> Self:
        """Return a copy with another `prior` or `max_terms`."""
        if fixed := set(settings) - set(ADJUSTABLE):
            raise SettingsError(f"{', '.join(sorted(fixed))} cannot change in an existing model")
        state, model = self.__getstate__(), object.__new__(type(self))
        model.__setstate__(state | {"settings": state["settings"] | settings})
        model.engine.evict()
        return model

    def spare(self) -> Statistics:
        """Return memory for `copy`. Getting it is most of a copy's time, and needs no lock."""
        return self.engine.statistics.copy()

    def copy(self, spare: Statistics | None = None) -> Self:
        with self.lock:
            model = type(self)(**self.parameters)
            vars(model).update({name: vars(self)[name] for name in _CARRIED})
            model.engine.become(self.engine, spare)
            return model

    def _encoded(self, stream_header: Mapping[str, Any] | None = None) -> list[bytes]:
        stream_header = dict(self.stream_header if stream_header is None else stream_header)
        if self.case_sensitive_labels is not None:
            rule = {"case_sensitive_labels": self.case_sensitive_labels}
            stream_header["stream"] = stream_header.get("stream", {}) | rule
        contents = model_file.Contents(self.name, self.settings, stream_header, self.snapshot())
        return model_file.encode(contents)

    def to_bytes(self, stream_header: Mapping[str, Any] | None = None) -> bytes:
        """Return a model file, which `streamnb.loads` reads. A checkpoint gives its own header."""
        return b"".join(self._encoded(stream_header))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, whole or not at all. `streamnb.load` reads it."""
        pieces = self._encoded()
        with replacing(Path(path)) as file:
            file.writelines(pieces)

    def __getstate__(self) -> dict[str, Any]:
        carried = {name: vars(self)[name] for name in _CARRIED}
        return {"settings": self.parameters, "carried": carried, "snapshot": self.snapshot()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, **state["settings"])
        vars(self).update(state["carried"])
        self.engine.resume(state["snapshot"])

    @property
    def _raw_memory_usage(self) -> int:
        return self.engine.statistics.nbytes
