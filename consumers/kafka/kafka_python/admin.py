"""Questions about the cluster, most of them as the protocol's own requests.

kafka-python's admin client drops some error codes, cannot wait for offsets that are being
committed, and keeps going to a controller or a coordinator that has died.
"""

from collections.abc import Collection, Iterable
from typing import Any

from kafka import TopicPartition, errors
from kafka.protocol.admin import (
    CreateTopicsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
)
from kafka.protocol.consumer import OffsetFetchRequest
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from streamnb.consumers.kafka.client import TIMEOUT, Committed
from streamnb.consumers.kafka.remote.admin import Admin, TopicDescription
from streamnb.consumers.kafka.remote.error_codes import Code
from streamnb.consumers.stream.offsets import Offsets, Partition

_TOPIC_RESOURCE = 2
_BROKER_WAIT_MS = int(TIMEOUT * 800)
"""How long a broker may work on a request, so that it answers before the client gives up."""


class KafkaPythonAdmin(Admin):
    """Sends requests over an admin client's connections, and raises for any code in an answer."""

    def __init__(self, admin: Any) -> None:
        self._admin, self._manager = admin, admin._manager
        self.versions = {int(key): newest for key, (_, newest) in admin.api_versions().items()}

    def close(self) -> None:
        self._admin.close()

    def refresh_brokers(self) -> None:
        self._manager.cluster.request_update()

    def describe_topic(self, name: str) -> TopicDescription:
        answer = self._metadata([name])
        topic = _only(answer.topics)
        if topic.error_code == Code.UNKNOWN_TOPIC_OR_PARTITION:
            return TopicDescription(len(answer.brokers), None, {})
        _check(topic)
        return TopicDescription.of(
            len(answer.brokers),
            name,
            str(topic.topic_id or "").replace("-", ""),
            [(p.partition_index, len(p.replica_nodes), len(p.isr_nodes)) for p in topic.partitions],
        )

    def create_topic(
        self, name: str, size: int, settings: dict[str, str], replicas: int
    ) -> tuple[int, str]:
        topic = CreateTopicsRequest.CreatableTopic(
            name=name,
            num_partitions=size,
            replication_factor=replicas,
            configs=list(settings.items()),
        )
        request = CreateTopicsRequest(topics=[topic], timeout_ms=_BROKER_WAIT_MS)
        answer = _only(self._send(request, self._metadata([]).controller_id).topics)
        code = answer.error_code
        return code, answer.error_message or errors.for_code(code).__name__

    def topic_settings(self, name: str) -> dict[str, str]:
        request = DescribeConfigsRequest(resources=[(_TOPIC_RESOURCE, name, None)])
        answer = _check(_only(self._send(request).results))
        return {setting.name: setting.value for setting in answer.configs}

    def list_offsets(self, partitions: Collection[Partition], time: int, stable: bool) -> Offsets:
        asked = dict.fromkeys(self._with_leaders(partitions), time)
        found = self._admin.list_partition_offsets(asked, int(stable), _BROKER_WAIT_MS)
        return {Partition(*partition): at.offset for partition, at in found.items()}

    def delete_before(self, offsets: Offsets) -> list[Partition]:
        # One at a time, since the library's error for several has no code.
        asked = ({p: offsets[p]} for p in self._with_leaders(offsets))
        return [
            Partition(*p) for one in asked for p in self._admin.delete_records(one, _BROKER_WAIT_MS)
        ]

    def committed(
        self, group: str, partitions: Collection[Partition], stable: bool
    ) -> dict[Partition, Committed]:
        names = {partition.topic for partition in partitions}
        topics = [(name, [p.number for p in partitions if p.topic == name]) for name in names]
        request = OffsetFetchRequest(
            group_id=group, topics=topics, require_stable=stable, max_version=7
        )
        found = {}
        for topic in _check(self._send(request, self._coordinator(group))).topics:
            for at in topic.partitions:
                partition = Partition(topic.name, at.partition_index)
                mark = _check(at, str(partition)).metadata or ""
                found[partition] = Committed(at.committed_offset, mark.rstrip("\0"))
        return found

    def has_members(self, group: str) -> bool:
        coordinator = self._coordinator(group)
        found = _only(self._send(DescribeGroupsRequest(groups=[group]), coordinator).groups)
        if found.error_code != Code.GROUP_ID_NOT_FOUND and _check(found).group_state != "Dead":
            return bool(found.members)
        # That request knows only classic groups. The list has those of newer protocols too.
        listed = _check(self._send(ListGroupsRequest(), coordinator)).groups
        states = {each.group_state for each in listed if each.group_id == group}
        return bool(states - {"", "Empty", "Dead"})

    def _send(self, request: Any, node: int | None = None) -> Any:
        async def exchange() -> Any:
            return await self._manager.send(request, node_id=node)

        return self._manager.run(exchange)

    def _metadata(self, names: Iterable[str]) -> Any:
        topics = [MetadataRequest.MetadataRequestTopic(name=name) for name in names]
        return self._send(MetadataRequest(topics=topics, allow_auto_topic_creation=False))

    def _with_leaders(self, partitions: Collection[Partition]) -> list[Any]:
        """Return those of the partitions that have a leader, as the library's own type."""
        led = {
            TopicPartition(topic.name, each.partition_index)
            for topic in self._metadata({partition.topic for partition in partitions}).topics
            for each in _check(topic).partitions
            if each.leader_id >= 0
        }
        return [TopicPartition(*partition) for partition in partitions if partition in led]

    def _coordinator(self, group: str) -> int:
        request = FindCoordinatorRequest(key=group, key_type=0, max_version=3)
        return int(_check(self._send(request)).node_id)


def _only(items: list[Any]) -> Any:
    if not items:
        raise errors.KafkaError("the answer is empty")
    return items[0]


def _check(item: Any, *about: str) -> Any:
    if item.error_code:
        raise errors.for_code(item.error_code)(*about)
    return item
