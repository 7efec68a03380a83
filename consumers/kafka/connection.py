"""Which cluster, through which client, with which settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from streamnb.consumers.kafka.remote.settings import ClientSettings
from streamnb.consumers.options.option import option
from streamnb.errors import SettingsError

if TYPE_CHECKING:
    from streamnb.consumers.kafka.client import Client

IN_PROCESS = "memory://"


@dataclass(repr=False)
class ConnectionOptions:
    """The options that say which cluster to connect to, and how."""

    bootstrap: str | None = option(None, "Kafka brokers, separated by commas.", metavar="HOST:PORT")
    client: Literal["kafka-python", "confluent"] = option(
        "kafka-python", "The Kafka client. confluent is faster, and needs confluent-kafka."
    )
    client_setting: list[str] = option(
        [],
        "A client setting. A value of env:NAME or file:PATH is read from there.",
        "-X",
        "--client-setting",
        metavar="KEY=VALUE",
    )

    def __repr__(self) -> str:
        return f"ConnectionOptions({self.bootstrap!r}, {self.client!r}, settings hidden)"

    def connect(self) -> "Client":
        """Return a client, or raise StreamnbError if no broker answers in about ten seconds."""
        if not self.bootstrap:
            raise SettingsError("--bootstrap is needed: the HOST:PORT of a Kafka broker")
        settings = ClientSettings(self.client_setting)
        if self.bootstrap.startswith(IN_PROCESS):
            from streamnb.consumers.kafka.memory import MemoryClient

            return MemoryClient.named(self.bootstrap)
        if self.client == "kafka-python":
            from streamnb.consumers.kafka.kafka_python.client import KafkaPythonClient

            return KafkaPythonClient(self.bootstrap, settings)
        if self.client != "confluent":
            raise SettingsError(f"--client is kafka-python or confluent, not {self.client!r}")
        try:
            from streamnb.consumers.kafka.confluent.client import ConfluentClient
        except ModuleNotFoundError as error:
            raise SettingsError(
                "--client confluent needs a package: pip install confluent-kafka"
            ) from error
        return ConfluentClient(self.bootstrap, settings)
