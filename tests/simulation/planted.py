"""Faults that can be planted in the daemon, to show that the simulation finds them."""

import numpy as np

from streamnb.consumers.kafka.client import Client
from streamnb.consumers.kafka.range import read_specs
from streamnb.consumers.labels.join.matching import Matcher
from streamnb.consumers.stream.watermarks import JudgedTimes


def share_one_fragment_buffer(patch):
    """Put a changelog's fragments together with no regard to their partitions."""

    def read_changes(client, partitions):
        start, stop = client.offsets(partitions, "earliest"), client.offsets(partitions, "written")
        fragments = None
        for _, runs in read_specs(client, start, stop):
            for record in (record for run in runs for record in run.values):
                fragments = [] if record[0] & 1 else fragments
                if fragments is not None:
                    fragments.append(record[1:])
                    if record[0] & 2:
                        yield b"".join(fragments)
                        fragments = None

    patch("streamnb.consumers.daemon.group.worker.read_changes", read_changes)


def overlook_missing_leaders(patch):
    """Take an answer about offsets as it comes."""
    patch(Client, "offsets", lambda client, partitions, at: client.list_offsets(partitions, at))


def believe_every_timestamp(patch):
    """Let any one timestamp move the watermark, and take a missing one for now."""

    def judge_times(times, before, after, now):
        return JudgedTimes(*[np.where(np.isnan(times), now, times)] * 2)

    patch("streamnb.consumers.kafka.batch_spec.judge_times", judge_times)


def share_one_clock(patch):
    """End every partition's waits by the time of the one that is furthest on."""
    start = Matcher.__init__

    def starting(matcher, join, *given):
        index = join.index
        index.refresh()
        index.watermark = max([index.watermark, *(p.watermark for p in index.partitions.values())])
        start(matcher, join, *given)

    patch(Matcher, "__init__", starting)


FAULTS = {
    "fragments": share_one_fragment_buffer,
    "leaders": overlook_missing_leaders,
    "timestamps": believe_every_timestamp,
    "clock": share_one_clock,
}
