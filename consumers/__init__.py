"""Whatever consumes a stream: logs, Kafka, the daemon, replay and the command line."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamnb.consumers.daemon.daemon import Daemon

__all__ = ["Daemon"]


def __getattr__(name: str) -> Any:
    # The daemon imports the models, which `streamnb --help` must not wait for.
    if name == "Daemon":
        from streamnb.consumers.daemon.daemon import Daemon

        return Daemon
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
