"""Users' text on a terminal stays text."""


def printable(text: object) -> str:
    """Return `text` with control and direction-changing characters written out as escapes."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)
