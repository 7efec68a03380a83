"""What a broker can do, judged by the versions of the requests that it says it takes."""

from dataclasses import dataclass

from streamnb.errors import StreamnbError

OLDEST_KAFKA = "2.5"

_FETCH, _OFFSET_FETCH, _TXN_OFFSET_COMMIT, _CONSUMER_GROUP_HEARTBEAT = 1, 9, 28, 68


@dataclass(frozen=True)
class ApiVersions:
    newest: dict[int, int]
    """The newest version of each request, by its API key."""

    @property
    def has_transactions(self) -> bool:
        return _TXN_OFFSET_COMMIT in self.newest

    @property
    def caps_min_in_sync(self) -> bool:
        """Whether a min.insync.replicas above a topic's replicas is taken to mean all of them."""
        return _CONSUMER_GROUP_HEARTBEAT in self.newest  # Both came with Kafka 3.7.

    def check(self, bootstrap: str) -> None:
        """Refuse a broker whose transactions cannot fence. One with none serves --at-least-once."""
        needs = [("Fetch", _FETCH, 4, "hide aborted records")]
        if self.has_transactions:  # KIP-447
            needs += [
                ("TxnOffsetCommit", _TXN_OFFSET_COMMIT, 3, "fence a worker that left its group"),
                ("OffsetFetch", _OFFSET_FETCH, 7, "wait for offsets that are being committed"),
            ]
        for name, key, version, ability in needs:
            if self.newest.get(key, -1) < version:
                raise StreamnbError(
                    f"the broker at {bootstrap} cannot {ability}, for it lacks version {version} "
                    f"of {name}: streamnb needs Kafka {OLDEST_KAFKA} or later"
                )
