"""The contract between a kind of Naive Bayes and the code that all kinds share."""

import math
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamnb.kernels.runtime.changes import Changes
from streamnb.kernels.runtime.compiler import Floats, inline
from streamnb.kernels.scoring.softmax import conclude
from streamnb.kernels.tables.arrays import PER_PAIR, PER_TERM, ArraySpec
from streamnb.kernels.tables.counting import count_part
from streamnb.kernels.tables.layout import PER_MEMORY, PER_TOTAL, TERM, Tables

Hook = Callable[..., Any]  # An `inline` function.
Saved = Mapping[tuple[str, str], NDArray[Any]]  # A variant's saved arrays, by `ArraySpec.key`.

_by_name: dict[str, "Variant"] = {}


@inline
def nothing(*_: Any) -> int:
    return 0


@dataclass(kw_only=True, eq=False, repr=False)
class Variant:
    """Holds what makes one kind of Naive Bayes differ from another: its own arrays, and hooks.

    Kernels are compiled for each variant, and read its fields as constants from `tables.variant`.
    Each hook's docstring begins with the arguments that it takes after `tables`.
    """

    name: str
    """A variant's name must be unique, for it names the compiled type of its tables."""
    tables: Sequence[type[Tables]] = ()
    """Subclasses that declare its own arrays. See `Tables`."""
    half_lives: tuple[float, ...] = (math.inf,)
    """Each field keeps its moments once for each of these memories, in messages."""
    rereads_words: bool = False
    """Whether a word that is learned as a category is also scored as text."""
    adjusts_numbers: bool = False
    """Whether `prepare` changes numbers, which receipts must then record."""
    scales_counts: bool = False
    """Whether a token counts for less in a longer field."""
    restarts: bool = False
    """Whether `tune` may set the state's `alarm`, which `engine/standby.py` answers."""
    memo_rows_per_value: int = 0
    """The most rows that a memo takes for each value of a message, or for its classes."""

    prepare: Hook = nothing
    """(message): Adjust the message's values in the light of what has been learned."""
    score_part: Hook
    """(message, part, α): Add a part's log likelihoods to `scores`."""
    conclude: Hook = conclude
    """(): Turn `scores` into probabilities."""
    most_memo_rows: Hook = nothing
    """(parts): Return the most rows that scoring this many parts adds to the memo."""
    tune: Hook = nothing
    """(message, step): Learn from the memo, before the statistics change."""
    learn_part: Hook = count_part
    """(message, part, step, weight): Add an opened part to the step's class."""
    start_pair: Hook = nothing
    """(term, pair): Start a new pair's values, which are 0, and the term's if it is its first."""
    age_term: Hook = nothing
    """(term, share): Keep only this share of the term's values and its pairs'."""
    merge_field: Hook = nothing
    """(merge, field, source): Take in the values of the other model's field `source`."""
    merge_term: Hook = nothing
    """(merge, term, source, pairs, scale, was_known): Add the other model's term and pairs."""
    refresh: Callable[[Any], None] | None = None
    """This kernel rebuilds unsaved arrays after a merge or eviction, or if the state is `stale`."""

    kept_shares: tuple[float, ...] = field(init=False)
    """What each memory keeps from one message to the next."""

    def __post_init__(self) -> None:
        assert _by_name.setdefault(self.name, self) is self, f"two variants are called {self.name}"
        self.kept_shares = tuple(0.5 ** (1 / half_life) for half_life in self.half_lives)
        own = _declared(*self.tables)
        self.saved = {name: spec for name, spec in own.items() if spec.stored_as}
        members = {name: spec.dtype for name, spec in own.items() if spec.shape == (PER_TERM,)}
        members = members or {"padding": np.dtype("f8")}  # No entry may straddle two cache lines.
        # The hash must lead. With the rest last, numba takes no entry for a subtype of another.
        term = np.dtype([TERM.descr[0], *members.items(), *TERM.descr[1:]], align=True)
        self.arrays = _declared(Tables) | {name: own[name] for name in own if name not in members}
        self.arrays["terms"] = self.arrays["terms"]._replace(dtype=term)
        self.tables_type = _tuple_type(f"{self.name}_tables", self.arrays)
        self.tables_type.variant = self
        self.tables_type.pair_values = pair_values(self.tables)
        self.saved_type = _tuple_type(f"{self.name}_saved", self.saved)

    def lengths(self) -> dict[str, int]:
        """Return the lengths of the axes that the variant decides."""
        return {PER_MEMORY: len(self.half_lives), PER_TOTAL: 1 + 3 * len(self.half_lives)}

    def check_saved(self, saved: Saved, classes: int) -> None:
        """Raise ValueError if a file's arrays, each within its bounds, do not agree."""

    def forget_numbers(self, tables: Any) -> None:
        """Drop whatever knows fields or classes by number, for they have been numbered afresh."""

    def restart(self, old: Any, fresh: Any) -> None:
        """Give fresh tables what they keep of the old ones after an alarm."""

    def take_over(self, changes: Changes, tables: Any) -> None:
        """Add to `changes` what happens to tables as they take charge after an alarm."""

    def finish_shares(self, tables: Any, by_part: Floats, by_token: Floats, odds: Floats) -> None:
        """Make an explanation's shares follow `conclude`, which gave two classes these `odds`."""


def pair_values(tables: Iterable[type[Tables]]) -> tuple[str, ...]:
    """Return the names of the arrays in `Tables.pair_values`, given a variant's declarations."""
    return "counts", *(name for name, of in _declared(*tables).items() if of.shape == (PER_PAIR,))


def _tuple_type(name: str, members: Iterable[str]) -> Any:
    return namedtuple(name, members)


def _declared(*tables: type[Tables]) -> dict[str, ArraySpec]:
    attributes = (item for declaration in tables for item in vars(declaration).items())
    return {name: spec for name, spec in attributes if isinstance(spec, ArraySpec)}
