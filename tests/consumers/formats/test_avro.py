"""Values come from Confluent's own serializer, which registers schemas in a small mock registry."""

import base64
import json
import threading
import uuid
from contextlib import closing, suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import given
from hypothesis import strategies as st

from streamnb import load
from streamnb.consumers.formats import wire_format
from streamnb.consumers.formats.decode import decode_values
from streamnb.consumers.formats.json import decode_json
from streamnb.consumers.formats.options import AUTH_VARIABLE, FormatOptions
from streamnb.consumers.kafka.connection import ConnectionOptions
from streamnb.errors import Interrupted, SettingsError, StreamnbError
from tests.support import kafka


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": listed}


def array(items):
    return {"type": "array", "items": items}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def long(number):
    number, encoded = (number << 1) ^ (number >> 63), b""
    while number > 127:
        number, encoded = number >> 7, encoded + bytes([number & 127 | 128])
    return encoded + bytes([number])


TICKET = record("Ticket", id="long", text="string", label=["null", "string"])


class MockRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.requests, self.failures = [], [], []
        self.authorization = None

    def add(self, schema, **more):
        """Register a schema directly. Returns the header of its values."""
        self.schemas.append({"schema": json.dumps(schema), "id": len(self.schemas) + 1, **more})
        return len(self.schemas).to_bytes(5)

    def serializer(self, schema, references=()):
        client = SchemaRegistryClient({"url": self.url})
        settings = {"subject.name.strategy": lambda context, _: f"{context.topic}-value"}
        write = AvroSerializer(
            client, Schema(json.dumps(schema), "AVRO", references), conf=settings
        )
        return lambda message: write(message, SerializationContext("in", MessageField.VALUE))

    def decoder(self, url=None):
        self.requests.clear()
        return FormatOptions(url or self.url).decoder(decode_json)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        posted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        place = {"id": len(self.server.schemas) + 1, "subject": self.path.split("/")[2]}
        self.server.schemas.append(posted | place | {"version": 1})
        self.answer(200, self.server.schemas[-1])

    def do_GET(self):
        registry = self.server
        registry.requests.append((self.path, self.headers["Authorization"]))
        if registry.failures:
            return registry.failures.pop()(self)
        if registry.authorization not in (None, self.headers["Authorization"]):
            return self.answer(401, {"error_code": 401})
        match [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]:
            case ["schemas", "ids", number]:
                found = [each for each in registry.schemas if each["id"] == int(number)]
            case ["subjects", subject, "versions", "1"]:
                found = [each for each in registry.schemas if each.get("subject") == subject]
            case _:
                return self.answer(404, {"error_code": 404})
        return self.answer(200, found[0]) if found else self.answer(404, {"error_code": 40403})

    def answer(self, status, content, missing=0, **headers):
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body) + missing, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


OUTAGES = [
    lambda handler: handler.answer(503, {}),
    lambda handler: handler.answer(429, {}),
    lambda handler: handler.answer(200, {}, missing=10),
    lambda handler: None,
]


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.delenv(AUTH_VARIABLE, raising=False)
    with MockRegistry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(wire_format, "time", clock)
    return clock


def test_each_type_reads_as_a_plain_value(registry):
    moment, key = datetime(2024, 5, 6, 7, 8, 9, 123000, UTC), uuid.UUID(int=7)
    cases = {
        "text": ("string", "退款 please", "退款 please"),
        "flag": ("boolean", True, True),
        "absent": (["null", "double"], None, None),
        "tier": ({"type": "enum", "name": "Tier", "symbols": ["FREE", "PAID"]}, "PAID", "PAID"),
        "again": ("Tier", "FREE", "FREE"),
        "tags": (array("string"), ["a", "b"], ["a", "b"]),
        "scores": ({"type": "map", "values": "float"}, {"a": 0.5}, {"a": 0.5}),
        "user": (["null", record("User", country="string")], {"country": "PT"}, {"country": "PT"}),
        "raw": ("bytes", b"caf\xc3\xa9\xff", "café\ufffd"),
        "price": (logical("bytes", "decimal", precision=9, scale=2), Decimal("-12.30"), -12.3),
        "serial": (
            logical("fixed", "decimal", precision=18, name="N", size=8),
            Decimal(2**55 + 1),
            2**55 + 1,
        ),
        "at": (logical("long", "timestamp-millis"), moment, "2024-05-06T07:08:09.123000Z"),
        "exactly": (logical("long", "timestamp-nanos"), 10**9, "1970-01-01T00:00:01Z"),
        "local": (
            logical("long", "local-timestamp-micros"),
            datetime(2024, 5, 6),
            "2024-05-06T00:00:00",
        ),
        "never": (logical("long", "timestamp-micros"), 2**63 - 1, None),
        "day": (logical("int", "date"), date(1969, 12, 31), "1969-12-31"),
        "hour": (logical("int", "time-millis"), time(1, 0, 1, 500_000), 3601.5),
        "key": (logical("string", "uuid"), key, str(key)),
        "packed": (logical("fixed", "uuid", name="U", size=16), key.bytes, str(key)),
        "span": (
            logical("fixed", "duration", name="D", size=12),
            bytes([0] * 4 + [2] + [0] * 7),
            172800,
        ),
        "custom": (logical("int", "of-our-own"), 3, 3),
    }
    kinds, written, read = ({name: case[at] for name, case in cases.items()} for at in range(3))
    value = registry.serializer(record("All", **kinds))(written)
    assert registry.decoder()(value) == read


def test_references_are_followed_and_each_is_fetched_once(registry):
    def refer(name):
        return {"name": f"shop.{name}", "subject": f"types/{name}", "version": 1}

    registry.add(record("Place", city="string"), subject="types/Place", version=1)
    registry.add(
        record("User", home="Place"), subject="types/User", version=1, references=[refer("Place")]
    )
    references = [SchemaReference(**refer(name)) for name in ("User", "Place")]
    message = {"user": {"home": {"city": "Porto"}}, "to": {"city": "Faro"}}
    value = registry.serializer(record("Order", user="User", to="Place"), references)(message)
    decode = registry.decoder()
    assert decode(value) == decode(value) == message and len(registry.requests) == 3

    either = registry.add(["shop.User", "shop.Place"], references=[refer("User")])
    assert decode(either + long(1) + long(4) + b"Faro") == {"city": "Faro"}
    with pytest.raises(ValueError, match="version 1 of 'types/Gone' is missing"):
        decode(registry.add("shop.Gone", references=[refer("Gone")]))


def test_json_beside_avro_still_reads(registry):
    decode = registry.decoder()
    assert decode(b'{"id": 1}') == decode(registry.add({}, schemaType="JSON") + b'{"id": 1}')


def test_a_default_that_does_not_fit_its_type_does_no_harm(registry):
    schema = record("Old", default="string")
    schema["fields"][0]["default"] = None
    assert registry.decoder()(registry.add(schema) + long(1) + b"a") == {"default": "a"}


def doubling(depth):
    inner = doubling(depth - 1) if depth else "null"
    return record(f"Twice{depth}", a=inner, b=f"Twice{depth - 1}" if depth else "null")


CHAIN = record("Node", next=["null", "Node"])
BAD_VALUES = {
    "long string": (TICKET, long(1) + long(2**60), "ends too soon"),
    "negative length": (TICKET, long(1) + long(-5) + b"hello", "does not fit"),
    "endless number": (TICKET, b"\xff" * 10**6, "does not fit"),
    "no such branch": (TICKET, long(1) + long(0) + long(9), "does not fit"),
    "not UTF-8": (TICKET, long(1) + long(1) + b"\xff\0", "does not fit"),
    "left over": (TICKET, b"\0" * 4, "left over"),
    "long array": (record("R", a=array("int")), long(2**60) + b"\0" * 99, "ends too soon"),
    "long map": ({"type": "map", "values": "null"}, long(2**60) + b"\0" * 99, "ends too soon"),
    "array of nothing": (record("R", a=array("null")), long(9 * 10**6) + b"\0", "out of no bytes"),
    "array of empties": (array(record("E")), long(9 * 10**6) + b"\0", "out of no bytes"),
    "doubling schema": (doubling(30), b"", "out of no bytes"),
    "deep value": (CHAIN, long(1) * 10**6 + b"\0", "nested more than 32"),
    "endless schema": (record("R", x="int", again="R"), b"\0" * 99, "nested more than 32"),
    "huge decimal": (
        logical("bytes", "decimal", precision=5),
        long(10**6) + b"\x7f" * 10**6,
        "over 64 bytes",
    ),
    "unknown type": (record("R", a="Missing"), b"", "cannot be used"),
    "no schema at all": (7, b"", "cannot be used"),
}


@pytest.mark.parametrize("case", BAD_VALUES)
def test_a_bad_value_is_a_bad_message(registry, case):
    schema, payload, reason = BAD_VALUES[case]
    _, problems = decode_values([registry.add(schema) + payload] * 2, registry.decoder())
    assert reason in problems[0] and problems[0] == problems[1] and len(registry.requests) == 1


def test_other_things_with_a_zero_byte_are_bad_messages(registry):
    values = [b"\0\0", registry.add("", schemaType="PROTOBUF"), b""]
    _, problems = decode_values(values, registry.decoder())
    assert "too short" in problems[0] and "PROTOBUF, not Avro" in problems[1] and problems[2]


def test_any_bytes_give_a_message_or_a_value_error(registry):
    fields = {"a": array(CHAIN), "b": logical("int", "date"), "c": ["Node", "bytes", "double"]}
    header, decode = registry.add(record("Mix", **fields)), registry.decoder()
    nested = {"a": [{"next": {"next": None}}], "b": "1970-01-01", "c": {"next": None}}
    assert decode(header + bytes([2, 2, 0, 0, 0, 0, 0])) == nested

    @given(st.lists(st.sampled_from([0, 0, 1, 2, 2, 3, 4, 127, 255]), max_size=20).map(bytes))
    def check(payload):
        with suppress(ValueError):
            assert decode(header + payload).keys() == fields.keys()

    check()


def test_an_unknown_id_is_asked_about_rarely(registry, clock):
    decode, value = registry.decoder(), (1).to_bytes(5) + b"\0\0\0"
    _, problems = decode_values([value] * 1000, decode)
    assert set(problems.values()) == {"the registry has no schema with id 1"}
    assert len(problems) == 1000 and len(registry.requests) == 1
    registry.add(TICKET)
    clock.sleep(wire_format.RECHECK_SECONDS)
    assert decode(value) == {"id": 0, "text": "", "label": None}


def test_a_flood_of_unknown_ids_is_paced_and_hides_no_real_one(registry, clock):
    decode, started = registry.decoder(), clock.now
    garbage = [(2**30 + number).to_bytes(5) for number in range(5000)]
    assert len(decode_values(garbage, decode)[1]) == 5000
    assert clock.now == started and len(registry.requests) <= wire_format.MISSES_AT_ONCE + 1
    likely = [number.to_bytes(5) for number in range(100, 140)]
    _, problems = decode_values([*likely, registry.add(TICKET) + b"\0\0\0"], decode)
    assert list(problems) == list(range(40))
    assert clock.now - started == pytest.approx(40 / wire_format.MISSES_A_SECOND, abs=0.1)


def test_an_outage_is_ridden_out_and_rejects_nothing(registry, tmp_path, monkeypatch):
    monkeypatch.setattr("streamnb.consumers.daemon.daemon._LONGEST_PAUSE", 0.01)
    connection, messages = kafka.in_process(), kafka.tickets(50)
    client = connection.connect()
    kafka.put(client, "in", list(map(registry.serializer(TICKET), messages)))
    registry.failures += OUTAGES
    status = kafka.daemon(connection, "in", tmp_path, schema_registry=registry.url).run()
    assert (status.learned, status.rejected, status.interruptions) == (50, 0, len(OUTAGES))
    assert kafka.ids_of(client, "in-out") == list(range(50))


def test_a_wrong_address_is_not_taken_for_unknown_ids(registry):
    with pytest.raises(StreamnbError, match="did not answer as a schema registry") as raised:
        decode_values([registry.add(TICKET)], registry.decoder(f"{registry.url}/elsewhere"))
    assert not isinstance(raised.value, Interrupted)


def test_credentials_reach_the_registry_and_nothing_else(registry, monkeypatch, tmp_path):
    value = registry.add(TICKET) + b"\0\0\0"
    registry.authorization = "Basic " + base64.b64encode(b"me:s3cret/@").decode()
    inline = registry.url.replace("//", "//me:s3cret%2F%40@")
    assert registry.decoder(inline)(value) and "s3cret" not in repr(FormatOptions(inline))

    for failure in (*OUTAGES, lambda handler: handler.answer(403, {})):
        registry.failures.append(failure)
        with pytest.raises(StreamnbError) as raised:
            decode_values([value], registry.decoder(inline))
        assert "s3cret" not in str(raised.value) and registry.url in str(raised.value)
    for url in ("http://me:1/s3cret@localhost", "me:s3cret@localhost", "http://me:s3cret"):
        with pytest.raises(SettingsError) as raised:
            registry.decoder(url)
        assert "s3cret" not in str(raised.value)

    monkeypatch.setenv(AUTH_VARIABLE, "me:s3cret/@")
    registry.failures.append(lambda handler: handler.answer(307, {}, Location=handler.path))
    with pytest.raises(StreamnbError, match="check the credentials"):
        registry.decoder()(value)
    assert [sent for _, sent in registry.requests] == [registry.authorization, None]

    (tmp_path / "auth").write_text("t0ken\n")
    registry.authorization = "Bearer t0ken"
    assert FormatOptions(registry.url, tmp_path / "auth").decoder(decode_json)(value)


def test_run_and_replay_learn_avro_from_a_real_broker(
    registry, broker, topic, streamnb, tmp_path, monkeypatch
):
    messages = kafka.tickets(300)
    older = registry.serializer(TICKET)
    newer = registry.serializer(record("Ticket", label="string", text="string", id="int"))
    values = [*map(older, messages[:150]), (99).to_bytes(5), *map(newer, messages[150:])]
    registry.authorization = "Bearer s3cret"
    monkeypatch.setenv(AUTH_VARIABLE, "s3cret")
    flags = ["--bootstrap", broker.bootstrap, "--topic", topic, "--model", "multinomial"]
    flags += ["--schema-registry", registry.url]
    with closing(ConnectionOptions(broker.bootstrap).connect()) as client:
        kafka.put(client, topic, values)
        ran = streamnb("run", *flags, "--state", tmp_path, "--output", f"{topic}-o", "--until-end")
        assert ran.status == 0, ran.err
        assert kafka.ids_of(client, f"{topic}-o") == list(range(300))
    kafka.assert_same_model(load(tmp_path / "model.snb"), kafka.learned_from(messages))
    (reject,) = kafka.rejects_in(tmp_path)
    assert (reject["offset"], reject["reason"]) == (150, "the registry has no schema with id 99")
    assert "s3cret" not in ran.err and b"s3cret" not in (tmp_path / "model.snb").read_bytes()

    summary = json.loads(streamnb("replay", *flags, "--json").out)
    assert (summary["learned"], summary["rejected"]) == (300, 1)
