"""How many fields and classes a model takes, each limit depending on the other."""

from streamnb.kernels.tables.layout import FIELD_BUDGET, MAX_CLASSES, MAX_FIELDS


def field_limit(classes: int) -> int:
    """Return the most fields that a model with this many classes takes."""
    return min(MAX_FIELDS, FIELD_BUDGET // max(classes, 1))


def class_limit(fields: int) -> int:
    """Return the most classes that a model with this many fields takes.

    Classes get twice the budget of fields, so that junk field names do not lock new ones out.
    """
    return min(MAX_CLASSES, 2 * FIELD_BUDGET // max(fields, 1))
