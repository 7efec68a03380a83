"""Avro values, read with the schema that they were written with."""

from collections.abc import Iterable
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import schemaless_reader

from streamnb.consumers.formats import Decode
from streamnb.consumers.formats.avro_schema import reading_schema


def avro_decoder(number: int, schemas: Iterable[str]) -> Decode:
    """Return a decoder for the last of `schemas`, which has the id `number` in its registry."""
    return partial(_read, number, reading_schema(list(schemas)))


def _read(number: int, schema: Any, payload: bytes) -> Any:
    stream = BytesIO(payload)
    try:
        wrapped: Any = schemaless_reader(stream, schema)
    except (EOFError, LookupError, ArithmeticError, ValueError) as error:
        cause = "it ends too soon" if isinstance(error, EOFError) else error
        raise ValueError(f"does not fit Avro schema {number}: {cause}") from None
    if stream.tell() < len(payload):
        raise ValueError(f"does not fit Avro schema {number}: bytes are left over")
    return wrapped["message"]
