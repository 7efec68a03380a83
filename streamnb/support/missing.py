"""What counts as a missing value."""

from collections.abc import Hashable

_SPELLINGS = frozenset(
    ["", "?", "-", "--", "—", "–", ".", "na", "n/a", "n.a.", "nan", "-nan", "<na>", "null", "none"]
) | {"nil", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}


def is_missing(value: object) -> bool:
    """Return whether a value is None, NaN, NaT or pandas' NA, without importing pandas."""
    if value is None or type(value).__name__ == "NAType":
        return True
    return isinstance(value, Hashable) and value != value


def spells_missing(text: str) -> bool:
    """Return whether text that stands in place of a number says that there is none."""
    return text.strip().lower() in _SPELLINGS
