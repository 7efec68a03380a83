"""Which of the Kafka protocol's errors cannot pass by themselves, and what to do about each."""

from enum import IntEnum

from streamnb.consumers.kafka.client import MAX_RECORD_BYTES, Forbidden, SettingsRefused
from streamnb.errors import Interrupted, StreamnbError


class Code(IntEnum):
    """The protocol's numbers for the errors that are not simply retried."""

    CORRUPT_MESSAGE = 2
    UNKNOWN_TOPIC_OR_PARTITION = 3
    MESSAGE_TOO_LARGE = 10
    OFFSET_METADATA_TOO_LARGE = 12
    INVALID_TOPIC = 17
    RECORD_LIST_TOO_LARGE = 18
    INCONSISTENT_GROUP_PROTOCOL = 23
    INVALID_GROUP_ID = 24
    INVALID_SESSION_TIMEOUT = 26
    TOPIC_AUTHORIZATION_FAILED = 29
    GROUP_AUTHORIZATION_FAILED = 30
    CLUSTER_AUTHORIZATION_FAILED = 31
    INVALID_TIMESTAMP = 32
    UNSUPPORTED_SASL_MECHANISM = 33
    UNSUPPORTED_VERSION = 35
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37
    INVALID_REPLICATION_FACTOR = 38
    INVALID_CONFIG = 40
    UNSUPPORTED_FOR_MESSAGE_FORMAT = 43
    POLICY_VIOLATION = 44
    INVALID_TRANSACTION_TIMEOUT = 50
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53
    SASL_AUTHENTICATION_FAILED = 58
    GROUP_ID_NOT_FOUND = 69
    UNSUPPORTED_COMPRESSION_TYPE = 76
    INVALID_RECORD = 87


_ACLS = "grant the ACLs that the manual's page on clusters lists"
_CREATE = "create the topic yourself, or ask what the cluster allows"
_TOO_LARGE = f"the topic's max.message.bytes must allow records of {MAX_RECORD_BYTES:,} bytes"
_LASTING: dict[int, tuple[type[StreamnbError], str]] = {
    Code.TOPIC_AUTHORIZATION_FAILED: (Forbidden, _ACLS),
    Code.GROUP_AUTHORIZATION_FAILED: (Forbidden, _ACLS),
    Code.CLUSTER_AUTHORIZATION_FAILED: (Forbidden, _ACLS),
    Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: (Forbidden, _ACLS),
    Code.INVALID_CONFIG: (SettingsRefused, _CREATE),
    Code.POLICY_VIOLATION: (SettingsRefused, _CREATE),
} | {
    code: (StreamnbError, remedy)
    for code, remedy in {
        Code.CORRUPT_MESSAGE: "if it fails again, repair that replica or start past the offset",
        Code.MESSAGE_TOO_LARGE: _TOO_LARGE,
        Code.RECORD_LIST_TOO_LARGE: _TOO_LARGE,
        Code.OFFSET_METADATA_TOO_LARGE: "raise the brokers' offset.metadata.max.bytes",
        Code.INVALID_TOPIC: "choose another name",
        Code.INCONSISTENT_GROUP_PROTOCOL: "another application has this group: choose a new one",
        Code.INVALID_GROUP_ID: "choose another --group",
        Code.INVALID_SESSION_TIMEOUT: "give a -X session.timeout.ms that the brokers allow",
        Code.INVALID_TRANSACTION_TIMEOUT: "give a -X transaction.timeout.ms that the brokers allow",
        Code.INVALID_TIMESTAMP: "check the clock, and the topic's limits on timestamps",
        Code.UNSUPPORTED_SASL_MECHANISM: "check -X sasl.mechanism",
        Code.SASL_AUTHENTICATION_FAILED: "check the -X sasl settings",
        Code.UNSUPPORTED_VERSION: "use brokers that support this",
        Code.INVALID_PARTITIONS: _CREATE,
        Code.INVALID_REPLICATION_FACTOR: _CREATE,
        Code.UNSUPPORTED_FOR_MESSAGE_FORMAT: "raise the topic's message.format.version",
        Code.UNSUPPORTED_COMPRESSION_TYPE: "choose another -X compression.type",
        Code.INVALID_RECORD: "a compacted topic takes only records with a key, so give every "
        "message one or set cleanup.policy=delete",
    }.items()
}


def is_lasting(code: int) -> bool:
    return code in _LASTING


def error_for(code: int, doing: str, cause: str) -> StreamnbError:
    """Return the error to raise for a code: Interrupted, unless trying again cannot help."""
    text = f"cannot {doing}: {cause}"
    if not is_lasting(code):
        return Interrupted(text)
    kind, remedy = _LASTING[code]
    return kind(f"{text.rstrip('.')}; {remedy}")
