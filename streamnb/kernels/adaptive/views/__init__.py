"""AdaptiveNB's views. Each module here has a list of them, called VIEWS."""

from importlib import import_module

# Add to the end: files and memos know a new view by its place.
_MODULES = "class_shares", "surprise", "multinomial", "complement", "gaussian"

VIEWS = [view for name in _MODULES for view in import_module(f"{__name__}.{name}").VIEWS]
