"""What a view is: one way of scoring the classes from one field of a message."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streamnb.kernels.runtime.compiler import Floats, Record, inline
from streamnb.kernels.runtime.simd import vectors
from streamnb.kernels.scoring.variant import Hook, nothing
from streamnb.kernels.tables.layout import Tables, class_blocks
from streamnb.kernels.tables.message import Message


class TermSum(NamedTuple):
    """Describes a sum over a field's known terms. `walker.py` takes all of them in one pass.

    Each hook's docstring begins with its arguments.
    """

    values: str
    """The name of the array, with a value for each pair, that the sum reads."""
    weigh_tokens: Hook
    """(tables, message, chunk, α, out): Write a weight for each token of a `TokenChunk`.

    Values are not aged: for a half-life, include each token's `message.shares`.
    """
    evidence: Hook
    """(value, token weight, class weight): Return what a pair adds, for a class or a vector.

    It may use `+ - * / < >` and `simd.where`, which work on both. A value of 0 must add nothing,
    since some absent pairs are passed and others are not. The token's own value is applied for you.
    """
    is_product: bool = False
    """Whether `evidence` gives a factor, whose logarithm is added. See `walker.LEAST_ALPHA`."""
    weigh_classes: Hook = nothing
    """(tables, part, α, out): Write a weight for each class."""


@inline
def scaled(tables: Tables, message: Message, part: Record, scale: float, out: Floats) -> bool:
    """Score a view as its sum over the terms."""
    for block in class_blocks(tables):
        vectors(out)[block] *= scale
    return True


class View(NamedTuple):
    """Describes a view. docs/adaptive.md says how to add one."""

    name: str
    starting_weights: Mapping[int, float]
    """The view scores only these kinds of field, each with this weight until it is tuned."""
    score: Hook = scaled
    """(tables, message, part, scale, out): Write each class's score times `scale`, or return False.

    With `terms`, `out` already holds their sum, and `scale` falls with the number of known terms.
    Such a view's weight never goes below 0.
    """
    terms: TermSum | None = None
    tables: type[Tables] | None = None
    """A subclass that declares the view's own arrays."""
    learn: Hook = nothing
    """(tables, message, part, step, amount): Learn any part, before its tokens are counted."""
    start_pair: Hook = nothing
    """`start_pair`, `age_term`, `merge_field` and `merge_term` work as `Variant`'s hooks do."""
    age_term: Hook = nothing
    merge_field: Hook = nothing
    merge_term: Hook = nothing

    @property
    def kinds(self) -> int:
        """Return a bit for each kind of field that it scores."""
        return sum(1 << kind for kind in self.starting_weights)


def each(hooks: Sequence[Hook]) -> Hook:
    """Return a hook that calls all of `hooks` in turn, and returns a tuple of their results."""
    if not (hooks := [hook for hook in hooks if hook is not nothing]):
        return nothing
    first, rest = hooks[0], each(hooks[1:])

    def only(*arguments: Any) -> Any:
        return (first(*arguments),)

    def several(*arguments: Any) -> Any:
        return (first(*arguments),) + rest(*arguments)  # noqa: RUF005

    return inline(only if rest is nothing else several)
