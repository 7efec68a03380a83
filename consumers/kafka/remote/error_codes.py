"""Which of the Kafka protocol's errors cannot pass by themselves, and what to do about each."""

from enum import IntEnum
from typing import Any

from streamnb.consumers.kafka.client import MAX_RECORD_BYTES
from streamnb.errors import Forbidden, Interrupted, SettingsRefused, StreamnbError

_ACLS = "grant the ACLs that the manual's page on clusters lists"
_CREATE = "create the topic yourself, or ask what the cluster allows"
_TOO_LARGE = f"the topic's max.message.bytes must allow records of {MAX_RECORD_BYTES:,} bytes"
_NEEDS_KEYS = (
    "a compacted topic takes only records with a key, so give every message one or set "
    "cleanup.policy=delete"
)


class Code(IntEnum):
    """The protocol's number for an error and, if trying again cannot help, the remedy."""

    remedy: str
    kind: type[StreamnbError]

    def __new__(cls, number: int, remedy: str = "", kind: Any = StreamnbError) -> "Code":
        code = int.__new__(cls, number)
        code._value_, code.remedy, code.kind = number, remedy, kind
        return code

    CORRUPT_MESSAGE = 2, "if it fails again, repair that replica or start past the offset"
    UNKNOWN_TOPIC_OR_PARTITION = 3
    MESSAGE_TOO_LARGE = 10, _TOO_LARGE
    OFFSET_METADATA_TOO_LARGE = 12, "raise the brokers' offset.metadata.max.bytes"
    INVALID_TOPIC = 17, "choose another name"
    RECORD_LIST_TOO_LARGE = 18, _TOO_LARGE
    INCONSISTENT_GROUP_PROTOCOL = 23, "another application has this group: choose a new one"
    INVALID_GROUP_ID = 24, "choose another --group"
    INVALID_SESSION_TIMEOUT = 26, "give a -X session.timeout.ms that the brokers allow"
    TOPIC_AUTHORIZATION_FAILED = 29, _ACLS, Forbidden
    GROUP_AUTHORIZATION_FAILED = 30, _ACLS, Forbidden
    CLUSTER_AUTHORIZATION_FAILED = 31, _ACLS, Forbidden
    INVALID_TIMESTAMP = 32, "check the clock, and the topic's limits on timestamps"
    UNSUPPORTED_SASL_MECHANISM = 33, "check -X sasl.mechanism"
    UNSUPPORTED_VERSION = 35, "use brokers that support this"
    TOPIC_ALREADY_EXISTS = 36
    INVALID_PARTITIONS = 37, _CREATE
    INVALID_REPLICATION_FACTOR = 38, _CREATE
    INVALID_CONFIG = 40, _CREATE, SettingsRefused
    UNSUPPORTED_FOR_MESSAGE_FORMAT = 43, "raise the topic's message.format.version"
    POLICY_VIOLATION = 44, _CREATE, SettingsRefused
    INVALID_TRANSACTION_TIMEOUT = 50, "give a -X transaction.timeout.ms that the brokers allow"
    TRANSACTIONAL_ID_AUTHORIZATION_FAILED = 53, _ACLS, Forbidden
    SASL_AUTHENTICATION_FAILED = 58, "check the -X sasl settings"
    GROUP_ID_NOT_FOUND = 69
    UNSUPPORTED_COMPRESSION_TYPE = 76, "choose another -X compression.type"
    INVALID_RECORD = 87, _NEEDS_KEYS


LASTING: dict[int, Code] = {code: code for code in Code if code.remedy}


def error_for(code: int, doing: str, cause: str) -> StreamnbError:
    """Return the error to raise for a code: Interrupted, unless trying again cannot help."""
    text = f"cannot {doing}: {cause}"
    if lasting := LASTING.get(code):
        return lasting.kind(f"{text.rstrip('.')}; {lasting.remedy}")
    return Interrupted(text)
