"""Labels as streams and files read them: trimmed text, in which letter case does not matter."""

import re
import unicodedata
from typing import Any

MAX_LABEL_LENGTH = 256
_WHOLE_DECIMAL = re.compile(r"(-?[0-9]+)\.0+")


def label_text(value: Any) -> str:
    """Return a label as text, so that 1, 1.0 and " 1" are all "1". It is empty for no label."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list | dict):
        raise ValueError(f"must be text or a number, not {value!r:.40}")
    text = str(value).strip()
    if len(text) > MAX_LABEL_LENGTH:
        raise ValueError(f"is over {MAX_LABEL_LENGTH} characters")
    whole = text.endswith("0") and _WHOLE_DECIMAL.fullmatch(text)
    return whole[1] if whole else text


def label_key(label: Any, case_sensitive: bool) -> str:
    """Return a key that is equal for labels of one class."""
    text = label_text(unicodedata.normalize("NFKC", label_text(label)))
    return text if case_sensitive else text.casefold()
