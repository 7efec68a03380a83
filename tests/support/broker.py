"""Single-node Apache Kafka on loopback, from its Maven artifacts.

`python -m tests.support.broker` runs one on 127.0.0.1:9092 until it is interrupted.
"""

import base64
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

KAFKA_VERSION = "4.3.1"
LOG4J_VERSION = "2.25.4"  # That of the log4j-core which this Kafka depends on.

POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamnb</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version></dependency>
    <dependency><groupId>org.apache.logging.log4j</groupId><artifactId>log4j-slf4j-impl</artifactId>
      <version>{LOG4J_VERSION}</version></dependency>
  </dependencies>
</project>
"""

SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "inter.broker.listener.name": "PLAINTEXT",
    "controller.listener.names": "CONTROLLER",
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
}


def missing_tools():
    """Why no broker can run here, or None."""
    needed = ["java"] if _jar_folder().exists() else ["java", "mvn"]
    missing = [tool for tool in needed if not shutil.which(tool)]
    return f"Kafka needs Java 17 and Maven; not found: {', '.join(missing)}" if missing else None


def _jar_folder():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "streamnb" / f"kafka-{KAFKA_VERSION}"


def jars():
    """The folder of Kafka's jars, fetched on first use."""
    folder = _jar_folder()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            Path(scratch, "pom.xml").write_text(POM)
            fetch = "mvn -q -B dependency:copy-dependencies -DoutputDirectory=libs"
            subprocess.run([*fetch.split(), "-DincludeScope=runtime"], cwd=scratch, check=True)
            if not folder.exists():  # Another test process may have been quicker.
                Path(scratch, "libs").rename(folder)
    return folder


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Broker:
    """A broker that keeps its data in `folder`. As a context manager, it starts and is killed.

    `listeners` adds listeners by name and protocol, such as {"TLS": "SSL"}; `properties` adds to
    server.properties; `format_arguments` go to Kafka's storage tool, as `--add-scram` does.
    """

    def __init__(self, folder, *, port=None, listeners=None, properties=None, format_arguments=()):
        self.folder = Path(folder)
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self.ports = {name: free_port() for name in protocols}
        self.ports["PLAINTEXT"] = port or self.ports["PLAINTEXT"]
        self.bootstrap = self.address("PLAINTEXT")
        self.process = None
        addresses = ",".join(f"{name}://{self.address(name)}" for name in protocols)
        settings = {
            **SINGLE_NODE,
            "controller.quorum.bootstrap.servers": self.address("CONTROLLER"),
            "listeners": addresses,
            "advertised.listeners": addresses,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "log.dirs": self.folder / "data",
            **(properties or {}),
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        self._settings = self.folder / "server.properties"
        self._settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster = base64.b64encode(uuid.uuid4().bytes, b"AB").decode().rstrip("=")
        arguments = ["format", "--standalone", "-t", cluster, "-c", self._settings]
        if self._java("kafka.tools.StorageTool", *arguments, *format_arguments).wait():
            raise RuntimeError(f"Kafka could not format its storage:\n{self._log_tail()}")

    def address(self, listener):
        return f"127.0.0.1:{self.ports[listener]}"

    def start(self, timeout=120):
        logged = len(self._log.read_bytes())
        self.process = self._java("kafka.Kafka", self._settings)
        deadline = time.monotonic() + timeout
        while b"Kafka Server started" not in self._log.read_bytes()[logged:]:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start:\n{self._log_tail()}")
            time.sleep(0.1)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        """`kill -9`, then start again on the same ports and data."""
        self.kill()
        self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()

    @property
    def _log(self):
        return self.folder / "kafka.log"

    def _log_tail(self):
        return self._log.read_text(errors="replace")[-3000:]

    def _java(self, *arguments):
        # The quick compiler alone and the simplest collector leave more of a small machine free.
        flags = ["-Xmx768m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dlog4j2.level=INFO"]
        command = ["java", *flags, "-cp", jars() / "*", *arguments]
        with self._log.open("ab") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)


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
