"""The settings that every model has."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from streamnb.errors import SettingsError
from streamnb.kernels.parsing import cells
from streamnb.kernels.tables import layout as tables
from streamnb.support.spans import parse_span
from streamnb.text.settings import whole_number

DECLARATIONS = {
    "text": cells.TEXT,
    "categorical": cells.CATEGORY,
    "numeric": cells.NUMBER,
    "ignore": cells.IGNORED,
}
_PRIORS = {"learned": tables.LEARNED_PRIOR, "uniform": tables.UNIFORM_PRIOR}

Names = str | Iterable[Hashable] | None


def check_smoothing(name: str, value: Any) -> float:
    if isinstance(value, str | None) or not (value == 0 or 1e-30 <= value <= 1e30):
        raise SettingsError(f"{name} must be 0 or a positive number: got {value!r}")
    return float(value)


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """docs/models.md describes each setting."""

    prior: str | Mapping[Any, float] = "learned"
    half_life: float | str | timedelta | None = None
    max_terms: int = 4_000_000
    text: Names = None
    categorical: Names = None
    numeric: Names = None
    ignore: Names = None
    only: bool = False

    def settle(self) -> None:
        """Check the settings and give each one spelling, so that they can be compared."""
        whole_number("max_terms", self.max_terms, 1, 100_000_000)
        if self.half_life is not None:
            length, in_seconds = parse_span(self.half_life)
            if not length:
                raise SettingsError("half_life must be more than 0")
            self.half_life = f"{length:.15g}s" if in_seconds else length
        self._settle_prior()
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

    def _settle_prior(self) -> None:
        if isinstance(self.prior, str) and self.prior in _PRIORS:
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

    def declared_kinds(self) -> dict[str, int]:
        return {
            name: kind
            for option, kind in DECLARATIONS.items()
            for name in getattr(self, option) or ()
        }

    def table_state(self) -> dict[str, float]:
        """The settings as the kernels' tables hold them."""
        length, in_seconds = parse_span(self.half_life) if self.half_life else (math.inf, False)
        return {
            "prior": _PRIORS[self.prior] if isinstance(self.prior, str) else tables.FIXED_PRIOR,
            "rate": 1 / length,
            "in_seconds": in_seconds,
            "max_terms": self.max_terms,
            "alpha": check_smoothing("alpha", getattr(self, "alpha", 1.0)),
            "var_smoothing": check_smoothing("var_smoothing", getattr(self, "var_smoothing", 0.0)),
            "shared_floor": getattr(self, "shared_floor", False),
        }
