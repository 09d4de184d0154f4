"""Gives the tests' broker a listener for each kind of security."""

import re

from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from tests.redis_tools import LOOPBACK, free_port

USERNAME, PASSWORD = "ctr", "hunter2 =,é"

_PROTOCOLS = {"tls": "SSL", "mutual": "SSL", "login": "SASL_SSL", "clear": "SASL_PLAINTEXT"}
_MODULES = "org.apache.kafka.common.security"
_PLAIN = f'{_MODULES}.plain.PlainLoginModule required user_{USERNAME}="{PASSWORD}";'
_SCRAM = f"{_MODULES}.scram.ScramLoginModule required;"


def add_listeners(services, certificates):
    """Restart the broker with them, and return their addresses by name."""
    addresses = {name: f"{LOOPBACK}:{free_port()}" for name in _PROTOCOLS}
    before = dict(re.findall("(.*?)=(.*)", (services.folder / "kafka.properties").read_text()))
    listeners = before["listeners"].split(",")[:2]
    listeners += [f"{name.upper()}://{address}" for name, address in addresses.items()]
    protocols = {"controller": "PLAINTEXT", "plaintext": "PLAINTEXT", **_PROTOCOLS}
    settings = {
        "listeners": ",".join(listeners),
        "advertised.listeners": ",".join(listeners),
        "listener.security.protocol.map": ",".join(
            f"{k.upper()}:{v}" for k, v in protocols.items()
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates.ca,
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": _PLAIN,
        "listener.name.login.scram-sha-256.sasl.jaas.config": _SCRAM,
        "listener.name.login.scram-sha-512.sasl.jaas.config": _SCRAM,
        "listener.name.clear.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
        "listener.name.clear.plain.sasl.jaas.config": _PLAIN,
        "listener.name.clear.scram-sha-256.sasl.jaas.config": _SCRAM,
    }
    lines = "".join(f"{name}={value}\n" for name, value in settings.items())
    (services.folder / "kafka.more").write_text(lines, encoding="latin-1")  # as Java reads it
    for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
        _add_scram_user(services.kafka, mechanism)
    services.kill("kafka")
    services.up()
    return addresses


def _add_scram_user(servers, mechanism):
    admin = AdminClient({"bootstrap.servers": servers})
    credential = ScramCredentialInfo(mechanism, 4096)
    user = UserScramCredentialUpsertion(USERNAME, credential, PASSWORD.encode())
    admin.alter_user_scram_credentials([user])[USERNAME].result()
