"""Why a kernel returned. Python deals with the cause and calls it again."""

DONE = 0
NEEDS_REVIEW = 1  # Some rows are bad, or some cells need rewriting in Python.
OVER_CAP = 2
STALE = 3  # What the variant derives from the counts must be worked out afresh.
BLOCKS_ENDED = 4  # The drift detector is due its next mean errors.
FIELDS_REFUSED = 5
PAUSED = 6  # The variant has raised an alarm, or it is time to compare the model with its standby.
NOT_EXTRACTED = 7  # A step's row is not among the features.
MOMENTS_LOST = 8  # Unlearning left a variance that had to be estimated.
NEW_CHARACTER = 9  # A row has one that the table of characters lacks.

# The rest name an array that is full.
ROWS_FULL, CELLS_FULL, NAMES_FULL = range(10, 13)
PARTS_FULL, TOKENS_FULL, SPELLING_FULL, SEEN_FULL = range(20, 24)
FIELDS_FULL, FIELD_NAMES_FULL, TERMS_FULL, TERM_TEXT_FULL, PAIRS_FULL, MEMO_FULL = range(30, 36)
TRACES_FULL = 40
