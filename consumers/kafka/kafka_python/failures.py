"""The causes behind kafka-python's errors, which it often gives only as text."""

import logging
import re

from kafka import errors

from streamnb.consumers.kafka.remote.error_codes import Code


def code_of(error: BaseException) -> int:
    """Return the protocol's code for an error, or -1."""
    if isinstance(error, errors.IncompatibleBrokerVersion):
        return Code.UNSUPPORTED_VERSION
    if isinstance(error, errors.BrokerResponseError):
        return int(error.errno or -1)
    # A producer that has failed once quotes the cause, or passes it as an argument.
    quoted = re.search(r"\[Error (\d+)\]", " ".join(map(str, error.args)))
    return int(quoted[1]) if quoted else -1


class ConnectionFailures(logging.Handler):
    """Keeps the reason why kafka-python could not connect, for it raises a bare timeout."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and isinstance(record.args, tuple):
            error = record.args[1]
            # The first, because the last attempt is usually cut short by the deadline.
            if not self.cause or isinstance(error, errors.SaslAuthenticationFailedError):
                self.cause = str(error)
