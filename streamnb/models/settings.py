"""The settings of the models, each with its default and its help on the command line."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from streamnb.errors import SettingsError
from streamnb.support.settings import check_whole_number, setting
from streamnb.support.spans import parse_span
from streamnb.text.settings import TextSettings

DECLARATIONS = "text", "categorical", "numeric", "ignore"

Names = str | Iterable[Hashable] | None


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """The settings that every model has. docs/models.md describes each one."""

    half_life: float | str | timedelta | None = setting(
        None, str, "Forget by half over this many messages or this long: 10000, 7d.", "SPAN"
    )
    max_terms: int = setting(4_000_000, int, "Evict beyond this many terms. Default: 4,000,000.")
    prior: str | Mapping[Any, float] = setting(
        "learned", list[str], "A class's true share (spam=0.02), or uniform.", "C=P"
    )
    text: Names = setting(None, list[str], "Read this field as text.", "FIELD")
    categorical: Names = setting(None, list[str], "Read this field as a category.", "FIELD")
    numeric: Names = setting(None, list[str], "Read this field as a number.", "FIELD")
    ignore: Names = setting(None, list[str], "Leave this field out.", "FIELD")
    only: bool = setting(False, bool, "Use the declared fields alone.")

    def _normalize(self) -> None:
        """Check the settings and give each one spelling, so that they can be compared."""
        check_whole_number("max_terms", self.max_terms, 1, 100_000_000)
        if self.half_life is not None:
            length, in_seconds = parse_span(self.half_life)
            if not length:
                raise SettingsError("half_life must be more than 0")
            self.half_life = f"{length:.15g}s" if in_seconds else length
        self._normalize_prior()
        declared: dict[str, str] = {}
        for kind in DECLARATIONS:
            given = getattr(self, kind)
            names = sorted({given} if isinstance(given, str) else set(map(str, given or ())))
            setattr(self, kind, tuple(names) or None)
            for name in names:
                if declared.setdefault(name, kind) != kind:
                    raise SettingsError(f"{name!r} is declared both {declared[name]} and {kind}")
        if self.only and set(declared.values()) <= {"ignore"}:
            raise SettingsError("only needs a field declared text, categorical or numeric")

    def _normalize_prior(self) -> None:
        if isinstance(self.prior, str) and self.prior in ("learned", "uniform"):
            return
        try:
            shares = {label: float(share) for label, share in dict(self.prior).items()}  # type: ignore[arg-type]
        except (TypeError, ValueError):
            raise SettingsError(
                f"prior is learned, uniform, or a share for each class: got {self.prior!r}"
            ) from None
        if not all(share > 0 for share in shares.values()) or math.fsum(shares.values()) > 1 + 1e-6:
            raise SettingsError(
                f"prior shares must be over 0 and add up to 1 at most: got {shares}"
            )
        self.prior = shares

    @property
    def forgets_by_time(self) -> bool:
        return isinstance(self.half_life, str)


@dataclass(kw_only=True, eq=False, repr=False)
class CountSmoothing:
    """The setting of models that count terms or categories."""

    alpha: float = setting(1.0, float, "Smoothing of counts. Default: 1.")


@dataclass(kw_only=True, eq=False, repr=False)
class VarianceSmoothing:
    """The setting of models that fit a normal distribution to each numeric field."""

    var_smoothing: float = setting(1e-9, float, "Smoothing of variances. Default: 1e-9.")


ALL_SETTINGS = CountSmoothing, VarianceSmoothing, Settings, TextSettings  # In the order of --help.
