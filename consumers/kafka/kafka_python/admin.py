"""Questions about the cluster, as the protocol's own requests.

kafka-python's admin client and consumer drop some of the error codes in their answers, so that a
failure reads as "no settings", "no members" or "no offset". Its admin client also keeps going to
a controller or a coordinator that has died.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from kafka import errors
from kafka.protocol.admin import (
    CreateTopicsRequest,
    DeleteRecordsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
)
from kafka.protocol.consumer import ListOffsetsRequest, OffsetFetchRequest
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
        topic_part = ListOffsetsRequest.ListOffsetsTopic
        partition_part = topic_part.ListOffsetsPartition
        found: Offsets = {}
        for leader, led in self._by_leader(partitions).items():
            topics = [
                topic_part(
                    name=name,
                    partitions=[
                        partition_part(partition_index=n, current_leader_epoch=-1, timestamp=time)
                        for n in numbers
                    ],
                )
                for name, numbers in _by_topic(led)
            ]
            request = ListOffsetsRequest(
                replica_id=-1, isolation_level=int(stable), topics=topics, max_version=7
            )
            found |= {p: at.offset for p, at in _partitions(self._send(request, leader))}
        return found

    def delete_before(self, offsets: Offsets) -> list[Partition]:
        done = []
        for leader, led in self._by_leader(offsets).items():
            topics = [
                (name, [(number, offsets[Partition(name, number)]) for number in numbers])
                for name, numbers in _by_topic(led)
            ]
            request = DeleteRecordsRequest(topics=topics, timeout_ms=_BROKER_WAIT_MS)
            done += [partition for partition, _ in _partitions(self._send(request, leader))]
        return done

    def committed(
        self, group: str, partitions: Collection[Partition], stable: bool
    ) -> dict[Partition, Committed]:
        request = OffsetFetchRequest(
            group_id=group, topics=_by_topic(partitions), require_stable=stable, max_version=7
        )
        return {
            partition: Committed(at.committed_offset, (at.metadata or "").rstrip("\0"))
            for partition, at in _partitions(_check(self._send(request, self._coordinator(group))))
        }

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

    def _by_leader(self, partitions: Collection[Partition]) -> dict[int, list[Partition]]:
        """Group the partitions that have a leader by it."""
        led, asked = defaultdict(list), set(partitions)
        for topic in self._metadata({partition.topic for partition in asked}).topics:
            for each in _check(topic).partitions:
                partition = Partition(topic.name, each.partition_index)
                if partition in asked and each.leader_id >= 0:
                    led[each.leader_id].append(partition)
        return led

    def _coordinator(self, group: str) -> int:
        request = FindCoordinatorRequest(key=group, key_type=0, max_version=3)
        return int(_check(self._send(request)).node_id)


def _by_topic(partitions: Iterable[Partition]) -> list[tuple[str, list[int]]]:
    numbers = defaultdict(list)
    for topic, number in partitions:
        numbers[topic].append(number)
    return list(numbers.items())


def _partitions(answer: Any) -> Iterator[tuple[Partition, Any]]:
    for topic in answer.topics:
        for each in topic.partitions:
            partition = Partition(topic.name, each.partition_index)
            yield partition, _check(each, str(partition))


def _only(items: list[Any]) -> Any:
    if not items:
        raise errors.KafkaError("the answer is empty")
    return items[0]


def _check(item: Any, *about: str) -> Any:
    if item.error_code:
        raise errors.for_code(item.error_code)(*about)
    return item
