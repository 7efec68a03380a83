"""Users' text on a terminal stays text."""


def printable(text: object) -> str:
    """Return `text` with control and direction-changing characters written out as escapes."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
