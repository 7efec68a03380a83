"""Tries a new stream's first messages on a blank model, so that a wrong set-up commits nothing."""

import logging
import threading
from dataclasses import replace

from streamnb.consumers.daemon.context import Context
from streamnb.consumers.kafka.batch_spec import make_batch
from streamnb.consumers.kafka.feed import Feed
from streamnb.consumers.pipeline.learner import Learner
from streamnb.consumers.pipeline.loop import consume
from streamnb.consumers.pipeline.setup_check import FIRST_MESSAGES
from streamnb.consumers.stream.batch import Batch
from streamnb.errors import StreamnbError
from streamnb.models.base import NaiveBayes
from streamnb.support.log import log


class DryRunFailed(StreamnbError):
    """The first messages show a wrong set-up, and no more are needed to be sure."""


class DryRun:
    """Looks at the messages that a feed has buffered, and takes none of them."""

    def __init__(self, context: Context, feed: Feed, model: NaiveBayes) -> None:
        self._context, self._feed, self._model = context, feed, model
        self._tried = 0

    def passes(self, timeout: float) -> bool:
        """Return whether the feed may be read, or False to be asked again once more has come."""
        feed, labels, ends = self._feed, self._context.run.labels_topic, self._context.ends_at
        behind = [partition for partition in feed.behind() if partition.topic != labels]
        feed.fetch(0 if ends and not behind else timeout, behind)
        spec, runs = feed.peek(FIRST_MESSAGES, skip=labels)
        count = sum(map(len, runs))
        if count < FIRST_MESSAGES and set(behind) & set(feed.behind()):
            return False
        complete = count >= FIRST_MESSAGES or ends is not None
        if not count:  # Labels alone are not tried.
            return complete or any(map(len, feed.buffers.values()))
        if count == self._tried and not complete:
            return False
        learner = self._learn(make_batch(spec, runs, self._context.decode))
        try:
            learner.check_setup(final=True)
        except StreamnbError as error:
            if complete:
                raise DryRunFailed(f"{error}; nothing was committed") from None
            if not self._tried:
                log.warning("Committing nothing until more messages come: %s", error)
            self._tried = count
            return False
        return True

    def _learn(self, batch: Batch) -> Learner:
        options = replace(self._context.stream, default_label=None, confirm_predictions=False)
        thread = threading.get_ident()

        def from_elsewhere(record: logging.LogRecord) -> bool:
            return record.thread != thread

        log.addFilter(from_elsewhere)  # Whatever it has to say, the real learner will say.
        try:
            learner = Learner(self._model.clone(), options, learn=not self._context.run.no_learn)
            consume([batch], learner.process)
        finally:
            log.removeFilter(from_elsewhere)
        return learner
