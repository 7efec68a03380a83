"""How producers turn a key into a partition: the hash, modulo the number of partitions."""

import zlib
from collections.abc import Callable


def murmur2(key: bytes) -> int:
    from kafka.partitioner import murmur2 as java_hash

    return int(java_hash(key)) & 0x7FFFFFFF


PARTITIONERS: dict[str, Callable[[bytes], int]] = {
    "murmur2 (Java, kafka-python)": murmur2,
    "CRC32 (librdkafka)": zlib.crc32,
}
