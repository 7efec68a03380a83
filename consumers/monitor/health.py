"""What the probes answer. They read the status alone, so a stuck model cannot block them."""

from streamnb.consumers.monitor.status import Status

_RESTORING_PATIENCE = 10
"""Compiling kernels and loading a large model take longer than any turn of the loop."""


def why_unhealthy(status: Status, stuck_after: float) -> str | None:
    """Return a problem that a restart might cure, if any. An outage of Kafka is not one."""
    if status.loop_age > stuck_after * (1 if status.ready else _RESTORING_PATIENCE):
        return f"the loop has been stuck for {status.loop_age:.0f} seconds"
    return None


def why_unready(status: Status, stuck_after: float) -> str | None:
    if stuck := why_unhealthy(status, stuck_after):
        return stuck
    if not status.ready:
        return "going back to the last commit" if status.interruptions else "starting"
    if status.high_reject_rate:
        return f"{status.reject_rate:.0%} of the latest messages were rejected"
    return None
