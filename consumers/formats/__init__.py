"""Turns the bytes of a record's value into a message.

To add a format, write one file with a `Decode` function, as json.py and avro.py do, and choose it
in `FormatOptions.decoder`, in options.py. decode.py applies it to each value of a batch.
"""

from collections.abc import Callable
from typing import Any

Decode = Callable[[bytes], Any]
"""A decoder returns one value as plain dicts, lists and scalars. It raises ValueError for a bad
value, which is then rejected, and Interrupted for an outage that should be ridden out."""
