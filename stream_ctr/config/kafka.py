"""Where Kafka is, and how to connect to it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from stream_ctr.config.secrets import read_secret
from stream_ctr.config.section import Section
from stream_ctr.config.tls import Tls
from stream_ctr.errors import ConfigError

TopicName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
Mechanism = Annotated[
    Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"],
    BeforeValidator(lambda name: name.upper() if isinstance(name, str) else name),
]


@dataclass(frozen=True)
class Sasl:
    mechanism: str
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Security:
    """What either client needs in order to be let in."""

    tls: Tls | None
    sasl: Sasl | None

    @property
    def protocol(self) -> str:
        return ("SASL_" if self.sasl else "") + ("SSL" if self.tls else "PLAINTEXT")


class KafkaSettings(Section):
    model_config = ConfigDict(hide_input_in_errors=True)

    servers: str | None = None
    impressions_topic: TopicName = "impressions"
    clicks_topic: TopicName = "clicks"
    examples_topic: TopicName | None = None
    dead_letter_topic: TopicName | None = None
    client: Literal["auto", "kafka-python", "confluent-kafka"] = "auto"

    tls: bool | None = None  # by default, whether another setting is about TLS
    tls_ca_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_key_password: SecretStr | None = None
    tls_key_password_file: Path | None = None
    tls_check_hostname: bool = True

    sasl_mechanism: Mechanism | None = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    sasl_allow_unencrypted: bool = False

    @model_validator(mode="after")
    def _check_examples_topic(self) -> Self:
        others = self.impressions_topic, self.clicks_topic, self.dead_letter_topic
        if self.examples_topic and self.examples_topic in others:
            raise ValueError(
                "should have an examples_topic of its own, as blocks are written to it"
            )
        return self

    def security(self) -> Security:
        """Check that the settings fit together, and read their secrets.

        Not a validator: a command that never connects may share the config and lack the secrets,
        and a secret's file may change between two connections.
        """
        security = Security(self._tls(), self._sasl())
        is_exposed = security.protocol == "SASL_PLAINTEXT" and self.sasl_mechanism == "PLAIN"
        if is_exposed and not self.sasl_allow_unencrypted:
            raise ConfigError(
                "SASL PLAIN without TLS would send Kafka's password unencrypted. Set kafka.tls = "
                "true, or on a network that you trust, kafka.sasl_allow_unencrypted = true."
            )
        return security

    def _tls(self) -> Tls | None:
        tls = Tls(
            self.tls_ca_file,
            self.tls_cert_file,
            self.tls_key_file,
            self._secret("tls_key_password"),
            self.tls_check_hostname,
        )
        is_on = tls != Tls() if self.tls is None else self.tls
        return tls if is_on else None

    def _sasl(self) -> Sasl | None:
        mechanism, username = self.sasl_mechanism, self.sasl_username
        password = self._secret("sasl_password")
        if mechanism and username and password:
            return Sasl(mechanism, username, password)
        given = {"sasl_mechanism": mechanism, "sasl_username": username, "sasl_password": password}
        if any(given.values()):
            missing = [f"kafka.{name} ({variable_of(name)})" for name in given if not given[name]]
            raise ConfigError(f"To log in to Kafka, also set {' and '.join(missing)}.")
        return None

    def _secret(self, name: str) -> str | None:
        secret, file = getattr(self, name), getattr(self, f"{name}_file")
        if secret and file:
            raise ConfigError(f"Set kafka.{name} or kafka.{name}_file, not both.")
        if file:
            return read_secret(file, f"kafka.{name}_file")
        return secret.get_secret_value() if secret else None


def variable_of(setting: str) -> str:
    return f"STREAM_CTR_KAFKA_{setting.upper()}"
