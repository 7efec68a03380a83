"""Each field is scored by its kind. Multinomial, categorical and Gaussian models use just one."""

from streamnb.kernels.parsing.cells import NUMBER, PRIOR
from streamnb.kernels.runtime.compiler import inline
from streamnb.kernels.runtime.hashing import Record
from streamnb.kernels.scoring.priors import add_prior
from streamnb.kernels.scoring.variant import Variant
from streamnb.kernels.tables.message import Message
from streamnb.kernels.textbook.gaussian import GaussianTables, largest_variance, score_number
from streamnb.kernels.textbook.multinomial import score_terms


@inline
def _score_part(tables: GaussianTables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_prior(tables)
        if tables.state[0].shared_floor:
            tables.largest_variance[0] = largest_variance(tables)
    elif part.kind == NUMBER:
        score_number(tables, part)
    else:
        score_terms(tables, message, part, alpha)


MIXED = Variant(name="mixed", tables=(GaussianTables,), score_part=_score_part)
