"""TLS and SASL, for both clients and everything that connects, on a real broker."""

import logging
import socket
import traceback
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from kafka import KafkaConsumer
from typer.testing import CliRunner

from stream_ctr import ConfigError, Producer, StreamCtrError, UnavailableError
from stream_ctr.cli.app import app
from stream_ctr.config import KafkaSettings, load_config
from stream_ctr.config.kafka import variable_of
from stream_ctr.sources.kafka import connection as kafka_connection
from stream_ctr.sources.kafka.cluster import KafkaCluster
from stream_ctr.sources.kafka.confluent_reader import ConfluentReader
from stream_ctr.sources.kafka.kafka_python_reader import KafkaPythonReader
from stream_ctr.sources.kafka.publisher import Publisher
from tests.certificates import KEY_PASSWORD, Certificates
from tests.kafka_listeners import PASSWORD, USERNAME, add_listeners
from tests.kafka_tools import make_topic, publish, read_all
from tests.store_tools import stored_figures, wait_until

SECRET = "hunter2"  # a part of every password here
LOGIN = {"sasl_mechanism": "PLAIN", "sasl_username": USERNAME, "sasl_password": PASSWORD}
READERS = {
    "kafka-python": lambda settings, topic: KafkaPythonReader(
        partial(kafka_connection.connect, KafkaConsumer, settings), topic
    ),
    "confluent-kafka": ConfluentReader,
}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("tls") / "files")


@pytest.fixture(scope="module")
def ways(services, tls):
    """Settings that work, by name."""
    at, ca = add_listeners(services, tls), {"tls_ca_file": tls.ca}
    mutual = {"servers": at["mutual"], **ca}
    return {
        "open": {"servers": services.kafka},
        "tls": {"servers": at["tls"], **ca},
        "any name": {"servers": misnamed(at["tls"]), **ca, "tls_check_hostname": False},
        "one file": {**mutual, "tls_cert_file": tls.server},
        "locked key": {
            **mutual,
            "tls_cert_file": tls.client,
            "tls_key_file": tls.locked_key,
            "tls_key_password": KEY_PASSWORD,
        },
        "plain": {"servers": at["login"], **ca, **LOGIN},
        "scram 256": {"servers": at["login"], **ca, **LOGIN, "sasl_mechanism": "scram-sha-256"},
        "scram 512": {"servers": at["login"], **ca, **LOGIN, "sasl_mechanism": "SCRAM-SHA-512"},
        "clear plain": {"servers": at["clear"], **LOGIN, "sasl_allow_unencrypted": True},
        "clear scram": {"servers": at["clear"], **LOGIN, "sasl_mechanism": "SCRAM-SHA-256"},
    }


@pytest.fixture(autouse=True)
def _no_secret_in_any_log(caplog):
    caplog.set_level(logging.DEBUG, "kafka")
    yield
    assert not [record for record in caplog.get_records("call") if SECRET in record.getMessage()]


def misnamed(address):
    return address.replace("127.0.0.1", "localhost")


def failure_of(action):
    with pytest.raises(StreamCtrError) as caught:
        action()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return caught.value


def connecting(given):
    return lambda: KafkaCluster(KafkaSettings(**given)).close()


def read_one(client, settings, topic, offset=0):
    with closing(READERS[client](settings, topic)) as reader:
        reader.seek({0: offset})
        return wait_until(lambda: reader.poll(0.1))[0].values[0]


def set_variables(monkeypatch, settings):
    for name, value in settings.items():
        monkeypatch.setenv(
            "STREAM_CTR_KAFKA" if name == "servers" else variable_of(name), str(value)
        )


def test_each_way_in_works_for_writing_and_for_both_readers(services, ways):
    topic = make_topic(services.kafka)
    for offset, (name, given) in enumerate(ways.items()):
        settings, value = KafkaSettings(**given), name.encode() * 5000  # many TLS records
        assert SECRET not in f"{settings!r} {settings.model_dump_json()} {settings.security()}"
        with Publisher(settings) as publisher:
            publisher.send(topic, value)
        for client in READERS:
            assert read_one(client, settings, topic, offset) == value


def test_both_readers_trust_the_systems_authorities_by_default(services, ways, tls, monkeypatch):
    topic = make_topic(services.kafka)
    publish(services.kafka, topic, [b"1"])
    monkeypatch.setenv("SSL_CERT_FILE", tls.ca)
    settings = KafkaSettings(servers=ways["tls"]["servers"], tls=True)
    assert [read_one(client, settings, topic) for client in READERS] == [b"1", b"1"]


def test_a_refusal_is_named_and_not_taken_for_an_outage(ways, tls):
    mistakes = [
        (ways["plain"] | {"sasl_password": "not-hunter2"}, "refused the login"),
        (ways["scram 512"] | {"sasl_username": "nobody"}, "refused the login"),
        (ways["clear scram"] | {"sasl_mechanism": "SCRAM-SHA-512"}, "does not offer"),
        (ways["clear scram"] | ways["open"], "takes no SASL login"),
        (ways["tls"] | {"tls_ca_file": None, "tls": True}, "not trusted"),
        (ways["any name"] | {"tls_ca_file": tls.other_ca}, "not trusted"),
        (ways["any name"] | {"tls_check_hostname": True}, "another host name"),
        (ways["tls"] | {"tls": False}, "speaks TLS"),
    ]
    for given, words in mistakes:
        error = failure_of(connecting(given))
        assert (type(error), words in str(error)) == (ConfigError, True), error


def test_a_broker_that_hangs_up_or_is_silent_gets_the_likely_causes(ways, tls, monkeypatch):
    monkeypatch.setattr(kafka_connection, "ANSWER_MS", 700)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for given in (
            ways["tls"] | {"servers": ways["plain"]["servers"]},
            ways["tls"] | ways["open"],
            ways["tls"] | {"servers": f"127.0.0.1:{silent.getsockname()[1]}"},
        ):
            error = failure_of(connecting(given))
            assert (type(error), "port is for SSL" in str(error)) == (UnavailableError, True), error
    anonymous = ways["one file"] | {"tls_cert_file": None}
    assert "client certificate" in str(failure_of(connecting(anonymous)))


def test_one_server_that_refuses_does_not_hide_one_that_lets_us_in(ways):
    good = ways["tls"]["servers"]
    for _ in range(5):  # the order is random
        connecting(ways["tls"] | {"servers": f"{misnamed(good)},{good}"})()


@pytest.mark.parametrize("client", READERS)
def test_a_reader_that_is_refused_does_not_pass_for_a_quiet_topic(ways, tls, client):
    for given in (
        ways["plain"] | {"sasl_password": "not-hunter2"},
        ways["scram 256"] | {"sasl_password": "not-hunter2"},
        ways["tls"] | {"tls_ca_file": tls.other_ca},
        ways["any name"] | {"tls_check_hostname": True},
    ):
        reading = partial(read_one, client, KafkaSettings(**given), "any")
        assert isinstance(failure_of(reading), ConfigError)


def test_a_producer_holds_its_events_until_its_password_file_is_right(services, ways, monkeypatch):
    topic = make_topic(services.kafka)
    Path("secret").write_text("not-hunter2")
    set_variables(
        monkeypatch, ways["plain"] | {"sasl_password": "", "sasl_password_file": "secret"}
    )
    with Producer(ways["plain"]["servers"], clicks_topic=topic) as producer:
        producer.click("a")
        assert "refused the login" in wait_until(lambda: producer.stats()["problem"])
        Path("secret").write_text(f"{PASSWORD}\n")
        assert producer.flush(60)
    assert len(read_all(services.kafka, topic)) == 1


def test_every_command_logs_in_by_the_variables_alone(services, ways, monkeypatch):
    def run(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert SECRET not in result.output

    monkeypatch.setattr("stream_ctr.cli.app.start_logging", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    set_variables(monkeypatch, ways["scram 512"])
    for name in ("impressions", "clicks", "dead_letter"):
        monkeypatch.setenv(f"STREAM_CTR_{name.upper()}_TOPIC", f"secure-{name}")
    Path("quick.toml").write_text('join = {window = "1s", grace = "1s"}\nfeatures.bits = 12')
    run("topics --partitions 1 --json")
    run("simulate --events 500 --rate 5000 --click-delay 10ms --json")
    publish(services.kafka, "secure-impressions", [b"no JSON"])
    run("train --store live.db --config quick.toml --until-caught-up --no-guard --json")
    run("check --config quick.toml --write-config starter.toml --json")
    run("replay --from 2020-01-01 --store past.db --config quick.toml --no-guard --json")
    assert stored_figures("live.db")["learned"] == stored_figures("past.db")["learned"] == 500
    assert len(read_all(services.kafka, "secure-dead_letter")) == 1
    assert not [file for file in Path().iterdir() if SECRET.encode() in file.read_bytes()]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (LOGIN, "unencrypted"),
        (LOGIN | {"tls_ca_file": "ca.pem", "tls": "false"}, "unencrypted"),
        (LOGIN | {"sasl_password": ""}, "STREAM_CTR_KAFKA_SASL_PASSWORD"),
        ({"sasl_password": SECRET}, "kafka.sasl_mechanism .* and kafka.sasl_username"),
        ({"sasl_mechanism": "GSSAPI"}, "SCRAM-SHA-512"),
        (LOGIN | {"sasl_password_file": "secret"}, "not both"),
        ({"sasl_password_file": SECRET}, "sasl_password_file names: No such file"),
        ({"tls_ca_file": "absent.pem"}, "absent.pem as the CA for Kafka: No such file"),
        ({"tls_key_file": "client.key"}, "needs its client certificate"),
        ({"tls": "maybe"}, "STREAM_CTR_KAFKA_TLS .*boolean"),
        ({"sasl_pasword": SECRET}, "Did you mean 'STREAM_CTR_KAFKA_SASL_PASSWORD'"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_connecting(monkeypatch, settings, words):
    set_variables(monkeypatch, settings)
    with pytest.raises(ConfigError, match=words):
        raise failure_of(partial(Producer, "127.0.0.1:1"))


def test_variables_complete_and_beat_the_config(monkeypatch):
    config = Path("config.toml")
    config.write_text(
        '[kafka]\ntls = true\nsasl_mechanism = "PLAIN"\nsasl_password_file = "absent"'
    )
    set_variables(
        monkeypatch, {"sasl_username": "me", "sasl_password": SECRET, "port": "tcp://a:1"}
    )
    security = load_config(config, {}).kafka.security()
    assert (security.protocol, security.sasl.password) == ("SASL_SSL", SECRET)
    config.write_text("kafka.sasl_password = 123456")
    assert "123456" not in str(failure_of(partial(load_config, config, {})))
