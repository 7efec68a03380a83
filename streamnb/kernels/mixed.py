"""Each field is scored by its kind. Multinomial, categorical and Gaussian models use just one."""

from streamnb.kernels.cells import NUMBER, PRIOR
from streamnb.kernels.compiler import inline
from streamnb.kernels.gaussian import largest_variance, score_number
from streamnb.kernels.hashing import Record
from streamnb.kernels.message import Message
from streamnb.kernels.multinomial import score_terms
from streamnb.kernels.priors import add_prior
from streamnb.kernels.tables import Tables


@inline
def score_part(tables: Tables, message: Message, part: Record, alpha: float) -> None:
    if part.kind == PRIOR:
        add_prior(tables)
        if tables.state[0].shared_floor:
            tables.state[0].largest_variance = largest_variance(tables)
    elif part.kind == NUMBER:
        score_number(tables, part)
    else:
        score_terms(tables, message, part, alpha)
