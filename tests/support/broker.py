"""Apache Kafka on loopback, from its Maven artifacts: a single node, or a cluster of three.

`python -m tests.support.broker` runs a single node on 127.0.0.1:9092 until it is interrupted.
"""

import base64
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from kafka import KafkaAdminClient
from kafka.errors import KafkaError
from kafka.protocol.admin import ElectionType

KAFKA_VERSION = "4.3.1"
LOG4J_VERSION = "2.25.4"  # That of the log4j-core which this Kafka depends on.
LOGGER = ("org.apache.logging.log4j", "log4j-slf4j-impl", LOG4J_VERSION)

POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamnb</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{}</version></dependency>
    <dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>
  </dependencies>
</project>
"""

SINGLE_NODE = {
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    # A restarted node cannot register until its last life's session has run out.
    "broker.session.timeout.ms": 4000,
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 * 2**20,
    "log.cleaner.backoff.ms": 500,
}


def missing_tools():
    """Why no broker can run here, or None."""
    needed = ["java"] if _jar_folder().exists() else ["java", "mvn"]
    missing = [tool for tool in needed if not shutil.which(tool)]
    return f"Kafka needs Java 17 and Maven; not found: {', '.join(missing)}" if missing else None


def _jar_folder(version=KAFKA_VERSION):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "streamnb" / f"kafka-{version}"


def jars(version=KAFKA_VERSION, logger=LOGGER):
    """The folder of Kafka's jars, fetched on first use."""
    folder = _jar_folder(version)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            Path(scratch, "pom.xml").write_text(POM.format(version, *logger))
            fetch = "mvn -q -B dependency:copy-dependencies -DoutputDirectory=libs"
            subprocess.run([*fetch.split(), "-DincludeScope=runtime"], cwd=scratch, check=True)
            if not folder.exists():  # Another test process may have been quicker.
                Path(scratch, "libs").rename(folder)
    return folder


def free_port():
    """Return a port below those of outgoing connections, which could take a killed server's."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", 12_000 + secrets.randbelow(20_000)))
            return probe.getsockname()[1]


class Server:
    """A Java server with its settings, data and log in `folder`.

    As a context manager, it starts and is killed.
    """

    main_class = "kafka.Kafka"
    ready_line = b"Kafka Server started"

    def __init__(self, folder, libraries, settings):
        self.folder, self._libraries = Path(folder), libraries
        self.process = None
        self.folder.mkdir(parents=True, exist_ok=True)
        self._settings = self.folder / "server.properties"
        self._settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._log = self.folder / "kafka.log"
        self._log.touch()

    def start(self, timeout=180):
        with self._log.open("rb") as log:
            log.seek(0, os.SEEK_END)
            self.process = self._java(self.main_class, self._settings)
            deadline, logged = time.monotonic() + timeout, b""
            while self.ready_line not in (logged := logged[-100:] + log.read()):
                if self.process.poll() is not None or time.monotonic() > deadline:
                    self.kill()
                    raise RuntimeError(f"{self.main_class} did not start:\n{self._log_tail()}")
                time.sleep(0.1)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def stop(self):
        """Shut down as an operator would, so that a broker first hands over what it leads."""
        self.process.terminate()
        self.process.wait(180)

    def restart(self):
        """`kill -9`, then start again on the same ports and data."""
        self.kill()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    def _log_tail(self):
        return self._log.read_text(errors="replace")[-3000:]

    def _java(self, *arguments):
        # The quick compiler alone and the simplest collector leave more of a small machine free.
        flags = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dlog4j2.level=INFO"]
        command = ["java", *flags, "-cp", self._libraries / "*", *arguments]
        with self._log.open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)


class Node(Server):
    """A broker that is also a controller. `listeners` gives each one's protocol and port."""

    def __init__(self, folder, listeners, properties, format_arguments):
        self.ports = {name: port for name, (_, port) in listeners.items()}
        self.bootstrap = self.address("PLAINTEXT")
        addresses = ",".join(f"{name}://{self.address(name)}" for name in listeners)
        protocols = ",".join(f"{name}:{protocol}" for name, (protocol, _) in listeners.items())
        settings = {
            "process.roles": "broker,controller",
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "listeners": addresses,
            "advertised.listeners": addresses,
            "listener.security.protocol.map": protocols,
            "log.dirs": Path(folder, "data"),
        }
        super().__init__(folder, jars(), settings | properties)
        arguments = ["format", "-c", self._settings, *format_arguments]
        if self._java("kafka.tools.StorageTool", *arguments).wait():
            raise RuntimeError(f"Kafka could not format its storage:\n{self._log_tail()}")

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"


class Broker(Node):
    """A single node, with timeouts shortened for tests.

    `listeners` adds listeners by name and protocol, such as {"TLS": "SSL"}; `properties` adds to
    server.properties; `format_arguments` go to Kafka's storage tool, as `--add-scram` does.
    """

    def __init__(self, folder, *, port=None, listeners=None, properties=None, format_arguments=()):
        controller = free_port()
        added = {name: (protocol, free_port()) for name, protocol in (listeners or {}).items()}
        own = {"node.id": 1, "controller.quorum.bootstrap.servers": f"127.0.0.1:{controller}"}
        super().__init__(
            folder,
            _plain_listeners(port or free_port(), controller) | added,
            SINGLE_NODE | own | (properties or {}),
            ["--standalone", "-t", _new_cluster_id(), *format_arguments],
        )


class Cluster:
    """Three nodes with Kafka's stock settings. As a context manager, they start and are killed."""

    def __init__(self, folder):
        controllers, cluster_id = [free_port() for _ in range(3)], _new_cluster_id()
        voters = ",".join(f"{number}@127.0.0.1:{port}" for number, port in enumerate(controllers))

        def new_node(number):
            return Node(
                Path(folder, f"node-{number}"),
                _plain_listeners(free_port(), controllers[number]),
                {"node.id": number, "controller.quorum.voters": voters},
                ["-t", cluster_id],
            )

        jars()  # Fetched once, and not by each thread.
        self.nodes = _at_once(new_node, range(3))
        self.bootstrap = ",".join(node.bootstrap for node in self.nodes)

    def heal(self, timeout=300):
        """Start any node that is down, and wait until each leads its share of the partitions."""
        for node in self.nodes:
            if node.process.poll() is not None:
                node.start()
        deadline = time.monotonic() + timeout
        while not self._is_whole():
            assert time.monotonic() < deadline, "the cluster's replicas did not catch up"
            time.sleep(0.3)

    def _is_whole(self):
        servers = self.bootstrap.split(",")
        with suppress(KafkaError), KafkaAdminClient(bootstrap_servers=servers) as admin:
            partitions = [p for topic in admin.describe_topics() for p in topic["partitions"]]
            if all(len(p["isr_nodes"]) == len(p["replica_nodes"]) for p in partitions):
                if all(p["leader_id"] == p["replica_nodes"][0] for p in partitions):
                    return True
                admin.elect_leaders(ElectionType.PREFERRED)  # Kafka would, within five minutes.
        return False

    def __enter__(self):
        try:
            _at_once(Node.start, self.nodes)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for node in self.nodes:
            node.kill()


def _plain_listeners(port, controller_port):
    return {"PLAINTEXT": ("PLAINTEXT", port), "CONTROLLER": ("PLAINTEXT", controller_port)}


def _new_cluster_id():
    return base64.b64encode(uuid.uuid4().bytes, b"AB").decode().rstrip("=")


def _at_once(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


def main():
    if reason := missing_tools():
        sys.exit(reason)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    port = int(sys.argv[1]) if sys.argv[1:] else 9092
    with tempfile.TemporaryDirectory() as folder, Broker(folder, port=port) as broker:
        print(
            f"Kafka {KAFKA_VERSION} is on {broker.bootstrap}. Ctrl-C stops it and drops its data."
        )
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            sys.exit(f"Kafka stopped with status {broker.process.wait()}")


if __name__ == "__main__":
    main()
