"""TLS, SASL, ACLs and compression, on a real broker."""

import logging
import subprocess
import sys
from contextlib import closing

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from kafka.admin import ACLResourcePatternType as Pattern

from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.consumers.kafka.kafka_python.settings import keywords
from streamnb.consumers.kafka.remote.settings import ClientSettings
from streamnb.consumers.kafka.topics import ensure_topic
from streamnb.errors import Forbidden, SettingsError, StreamnbError
from tests.support.kafka import CLIENTS, daemon, ids_of, on, put, tickets

PASSWORD = "correct-horse-battery"
each_client = pytest.mark.parametrize("kind", CLIENTS)


def issue_certificates(folder):
    """Make an authority, what it signs, and lists that revoke nothing and the broker's."""

    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -passout pass:key-password"
    openssl(f"{new} -noenc -subj /CN=authority -keyout ca.key -out ca.pem")
    hosts = {"broker": "IP:127.0.0.1", "elsewhere": "DNS:elsewhere.invalid", "client": "DNS:client"}
    for name, host in hosts.items():
        signed = f"-CA ca.pem -CAkey ca.key -addext subjectAltName={host}"
        openssl(f"{new} {signed} -subj /CN={name} -keyout {name}.key -out {name}.pem")
        passwords = "-passin pass:key-password -passout pass:store-password"
        openssl(f"pkcs12 -export -in {name}.pem -inkey {name}.key {passwords} -out {name}.p12")
    (folder / "index").touch()
    (folder / "ca.conf").write_text("[ca]\ndefault_ca=own\n[own]\ndatabase=index\n")
    authority = "ca -config ca.conf -cert ca.pem -keyfile ca.key -md sha256 -crldays 1"
    for action in ("-gencrl -out none.crl", "-revoke broker.pem", "-gencrl -out broker.crl"):
        openssl(f"{authority} {action}")
    (folder / "authorities").mkdir()
    (folder / "authorities" / "ca.pem").write_bytes((folder / "ca.pem").read_bytes())
    openssl("rehash authorities")


@pytest.fixture(scope="module")
def secured(new_broker, tmp_path_factory):
    """The user "admin" and the plain listener may do anything; "worker" only what ACLs allow."""
    folder = tmp_path_factory.mktemp("tls")
    issue_certificates(folder)
    login = "org.apache.kafka.common.security.{}LoginModule required {};".format
    users = f'user_admin="{PASSWORD}" user_worker="{PASSWORD}"'
    properties = {
        "ssl.keystore.location": folder / "broker.p12",
        "ssl.keystore.password": "store-password",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.mutual.ssl.truststore.type": "PEM",
        "listener.name.mutual.ssl.truststore.location": folder / "ca.pem",
        "listener.name.misnamed.ssl.keystore.location": folder / "elsewhere.p12",
        "listener.name.misnamed.ssl.keystore.password": "store-password",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.sasl.plain.sasl.jaas.config": login("plain.Plain", users),
        "listener.name.sasl.scram-sha-256.sasl.jaas.config": login("scram.Scram", ""),
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": login("scram.Scram", ""),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin;User:CN=client",
    }
    scram = [
        f"--add-scram=SCRAM-SHA-{bits}=[name=admin,password={PASSWORD}]" for bits in (256, 512)
    ]
    listeners = {"TLS": "SSL", "MUTUAL": "SSL", "MISNAMED": "SSL", "SASL": "SASL_SSL"}
    with new_broker(listeners=listeners, properties=properties, format_arguments=scram) as broker:
        broker.certificate = folder / "ca.pem"
        yield broker


@pytest.fixture
def plain(secured):
    with closing(ConnectionOptions(secured.bootstrap).connect()) as client:
        yield client


def sasl(secured, kind, mechanism="PLAIN", user="admin", password=PASSWORD):
    settings = ["security.protocol=SASL_SSL", f"ssl.ca.location={secured.certificate}"]
    settings += [
        f"sasl.mechanism={mechanism}",
        f"sasl.username={user}",
        f"sasl.password={password}",
    ]
    return ConnectionOptions(secured.address("SASL"), kind, settings)


@each_client
def test_tls(secured, plain, kind, topic, state):
    put(plain, topic, tickets(5))
    # Either client takes either's spelling.
    settings = ["security_protocol=SSL", f"ssl_cafile={secured.certificate}"]
    daemon(ConnectionOptions(secured.address("TLS"), kind, settings), topic, state).run()
    assert ids_of(plain, f"{topic}-out") == list(range(5))


def tls(secured, kind, listener, settings):
    """Connection options in which a setting's {} stands for the folder of certificates."""
    settings = ["security.protocol=SSL", "ssl.ca.location={}/ca.pem", *settings.split()]
    settings = [setting.format(secured.certificate.parent) for setting in settings]
    return ConnectionOptions(secured.address(listener), kind, settings)


@each_client
@pytest.mark.parametrize(
    ("listener", "settings"),
    [
        ("TLS", "ssl.ca.location={}/authorities"),
        ("TLS", "ssl.crl.location={}/none.crl"),
        ("TLS", "ssl.endpoint.identification.algorithm=HTTPS max.request.size=1000000"),
        ("MISNAMED", "ssl.endpoint.identification.algorithm=none"),
        ("MISNAMED", "ssl.endpoint.identification.algorithm="),
        ("MISNAMED", "ssl_check_hostname=false"),
        (
            "MUTUAL",
            "ssl.certificate.location={}/client.pem ssl.key.location={}/client.key "
            "ssl.key.password=key-password",
        ),
    ],
)
def test_tls_settings_mean_the_same_to_both_clients(secured, kind, listener, settings, topic):
    with closing(tls(secured, kind, listener, settings).connect()) as client:
        assert client.topic(topic) is None


@each_client
@pytest.mark.parametrize(
    ("listener", "settings"), [("TLS", "ssl.crl.location={}/broker.crl"), ("MISNAMED", "")]
)
def test_a_revoked_or_misnamed_certificate_is_refused(secured, kind, listener, settings):
    connection = tls(secured, kind, listener, settings)
    if kind == "kafka-python":  # It keeps trying until then.
        connection.client_setting.append("bootstrap_timeout_ms=500")
    with pytest.raises(StreamnbError, match="certificate verify failed"):
        connection.connect()


def test_kafka_python_probes_for_the_systems_authorities(secured, topic, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(secured.certificate))
    with closing(tls(secured, "kafka-python", "TLS", "ssl.ca.location=probe").connect()) as client:
        assert client.topic(topic) is None


def test_msk_iam_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(SettingsError, match="pip install botocore"):
        keywords(ClientSettings(["sasl.mechanism=aws_msk_iam"]))


@each_client
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_sasl_keeps_its_secret(
    secured, plain, kind, mechanism, topic, tmp_path, monkeypatch, caplog, capfd
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    (tmp_path / "secret").write_text(f"{PASSWORD}\r\n")
    source = "env:KAFKA_PASSWORD" if mechanism == "PLAIN" else f"file:{tmp_path / 'secret'}"
    put(plain, topic, tickets(5))
    connection = sasl(secured, kind, mechanism, password=source)
    assert daemon(connection, topic, tmp_path / "state").run().learned == 5
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("state/**/*") if path.is_file())
    assert PASSWORD.encode() not in kept
    assert PASSWORD not in caplog.text + "".join(capfd.readouterr())


@each_client
@pytest.mark.parametrize("cause", ["authentication", "certificate"])
def test_a_refused_connection_names_the_cause_and_no_secret(secured, kind, cause):
    connection = sasl(secured, kind, password="not-the-password")
    if cause == "certificate":
        del connection.client_setting[1]
    if kind == "kafka-python":  # It keeps trying until then.
        connection.client_setting.append("bootstrap_timeout_ms=1500")
    with pytest.raises(StreamnbError, match=f"(?i){cause}") as caught:
        connection.connect()
    assert "\n" not in str(caught.value)
    assert "not-the-password" not in f"{caught.value} {connection!r}"


def allow(secured, *rules):
    acls = [
        ACL(
            "User:worker",
            "*",
            ACLOperation[operation],
            ACLPermissionType.ALLOW,
            ResourcePattern(ResourceType[kind], name, pattern),
        )
        for kind, name, pattern, operations in rules
        for operation in operations.split()
    ]
    with closing(KafkaAdminClient(bootstrap_servers=secured.bootstrap)) as admin:
        assert not admin.create_acls(acls)["failed"]


@each_client
def test_the_documented_acls_are_enough(secured, plain, kind, topic, state):
    put(plain, topic, tickets(5))
    connection = sasl(secured, kind, user="worker")
    with pytest.raises(StreamnbError, match=r"(?i)authoriz"):
        daemon(connection, topic, state, group=topic).run()
    allow(
        secured,
        ("TOPIC", topic, Pattern.LITERAL, "READ"),
        ("TOPIC", f"{topic}-out", Pattern.LITERAL, "WRITE CREATE"),
        ("TOPIC", f"{topic}-model", Pattern.PREFIXED, "READ WRITE CREATE DELETE DESCRIBE_CONFIGS"),
        ("GROUP", topic, Pattern.PREFIXED, "READ"),
        ("TRANSACTIONAL_ID", topic, Pattern.PREFIXED, "WRITE"),
    )
    assert daemon(connection, topic, state, group=topic).run().learned == 5
    shared = {"group": f"{topic}-group", "model_topic": f"{topic}-model"}
    assert daemon(connection, topic, **shared).run().learned == 5
    with closing(connection.connect()) as client:
        with pytest.raises(Forbidden, match="allow DescribeConfigs"):
            client.topic_settings(topic)
        # A replicated input's settings are wanted, but not needed. One broker cannot go further.
        client.create_topic = lambda *asked: plain.create_topic(*asked[:3])
        replicated = client.topic(topic)._replace(replicas=3)
        assert ensure_topic(client, f"{topic}-model.new", 2, like=replicated).size == 2


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("hunter2", "takes KEY=VALUE"),
        ("isolation.level=hunter2", "guarantees rest on it"),
        ("sasl.password=env:NO_SUCH_VARIABLE", "NO_SUCH_VARIABLE is not set"),
        ("sasl.password=file:/no/such/file", "cannot read /no/such/file"),
        ("sasl.pasword=hunter2", "sasl.pasword"),
        ("ssl.endpoint.identification.algorithm=hunter2", "must be https or none"),
        ("session.timeout.ms=soon", "session.timeout.ms"),
        ("ssl.ca.location=/no/such/file", "cannot read /no/such/file"),
    ],
)
@each_client
def test_wrong_settings_are_named(secured, kind, setting, complaint):
    connection = ConnectionOptions(secured.address("TLS"), kind, ["security.protocol=SSL", setting])
    with pytest.raises(SettingsError, match=complaint) as caught:
        connection.connect()
    assert "hunter2" not in str(caught.value)


@on(*CLIENTS)
def test_every_codec_reads(connection, client, topic, state, broker):
    first = 0
    for kind in CLIENTS:
        for codec in ("gzip", "snappy", "lz4", "zstd"):
            options = ConnectionOptions(broker.bootstrap, kind, [f"compression.type={codec}"])
            with closing(options.connect()) as compressing:
                put(compressing, topic, tickets(50, first))
            first += 50
    stored = next((broker.folder / "data" / f"{topic}-0").glob("*.log")).stat().st_size
    assert stored < sum(len(message["text"]) for message in tickets(400)) * 0.8
    daemon(connection, topic, state).run()
    assert ids_of(client, f"{topic}-out") == list(range(400))
