"""What the writers of both client libraries share."""

from typing import Any

from streamnb.consumers.kafka.client import Translate, Writer


class ProducerWriter(Writer):
    """Begins a transaction only when there is something to put in it, so none times out idle."""

    def __init__(
        self, translating: Translate, producer: Any, transactional: bool, timeout: float
    ) -> None:
        self._translating = translating
        self._producer = producer
        self._transactional = transactional
        self._timeout = timeout
        self._open = False

    def _begin(self) -> None:
        if self._transactional and not self._open:
            self._producer.begin_transaction()
            self._open = True
