"""No engine is needed: these check the files, and run the containers' commands on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import yaml

from streamnb import load
from streamnb.consumers.kafka.connection import ConnectionOptions
from tests.support.broker import KAFKA_VERSION, free_port
from tests.support.fresh_python import kernels_after
from tests.support.kafka import eventually, objects_of
from tests.support.web import ask

DOCKER = Path(__file__).parents[1] / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_ports_are_published_on_loopback_alone():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert len(ports) == 2 and all(port.startswith("127.0.0.1:") for port in ports)
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_compose_accepts_the_file():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and not subprocess.call([*compose, "version"]):
            command = [*compose, "-f", DOCKER / "compose.yaml", "config", "--format", "json"]
            services = json.loads(subprocess.check_output(command))["services"]
            assert Path(services["daemon"]["build"]["context"]) == DOCKER.parent
            return
    pytest.skip("Docker Compose is not on PATH")


def test_warming_up_reaches_every_kernel():
    used = kernels_after("import warm_up; warm_up.warm_up()", DOCKER)
    assert [name for name, count in used.items() if not count] == []
    assert {name.split(".")[1] for name in used} == {"kernels", "consumers"}


def test_kernels_load_from_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "small.py").write_text(
        "from streamnb.kernels.runtime.compiler import kernel\n@kernel\ndef same(x): return x"
    )
    variables = os.environ | {
        "NUMBA_CACHE_LOCATOR_CLASSES": "baked_kernels.Locator",
        "PYTHONPATH": str(DOCKER),
    }
    python("from small import same; same(1)", cwd=tmp_path, env=variables)
    # Permissions would not stop root, so numba's own test of a folder is made to fail.
    hits = python(
        "import tempfile\n"
        "def refuse(**_): raise PermissionError\n"
        "tempfile.TemporaryFile = refuse\n"
        "from small import same\n"
        "print(same(1), same(1.5), same.stats.cache_hits.total())",
        cwd=tmp_path,
        env=variables,
    )
    assert hits == "1 1.5 1\n"


def test_the_services_commands_work_together(broker, topic, tmp_path):
    port = free_port()
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "STREAMNB_STATE": str(tmp_path),
        "STREAMNB_HTTP": f"127.0.0.1:{port}",
        "STREAMNB_HTTP_TOKEN": "",
    }
    here = {
        "kafka:19092": broker.bootstrap,
        "tickets": topic,
        "queues": f"{topic}-out",
        "/opt/streamnb": str(DOCKER),
    }

    def start(name):
        words = [*SERVICES[name].get("entrypoint", ["streamnb"]), *SERVICES[name]["command"]]
        for there, local in here.items():
            words = [word.replace(there, local) for word in words]
        return subprocess.Popen(words, env=variables, start_new_session=True)

    def stop(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        return process.wait()

    def is_healthy():
        return not subprocess.call([sys.executable, DOCKER / "healthcheck.py"], env=variables)

    assert start("topic").wait() == 0 and not is_healthy()
    with ExitStack() as stack:
        stack.callback(stop, start("feeder"))
        stack.callback(stop, daemon := start("daemon"))
        eventually(is_healthy)
        eventually(lambda: ask(f"http://127.0.0.1:{port}", "/status").json["learned"] > 50, 240)
        assert stop(daemon) == 0
    with closing(ConnectionOptions(broker.bootstrap).connect()) as client:
        assert len(objects_of(client, f"{topic}-out")) >= load(tmp_path / "model.snb").learned > 50
