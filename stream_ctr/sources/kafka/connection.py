"""Connects kafka-python's clients, and says why a broker did not let one in."""

import logging
import re
import ssl
from contextlib import ExitStack
from functools import partial
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector

from stream_ctr.config import KafkaSettings
from stream_ctr.config.kafka import Security
from stream_ctr.config.tls import tls_refusal
from stream_ctr.errors import ConfigError, StreamCtrError, UnavailableError

ANSWER_MS = 4000
_RECEIVE_BYTES, _LARGEST_TLS_RECORD = 4 << 20, 16 << 10
# Settings of kafka-python's network layer that its clients do not accept.
_HANDSHAKE_LIMITS = {
    "socket_connection_setup_timeout_ms": ANSWER_MS,
    "socket_connection_setup_timeout_max_ms": ANSWER_MS,
}
_ADDRESS = re.compile(r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")
_TLS_ALERT_AS_LENGTH = re.compile(r"Invalid frame length: 352518[0-9]{3}")  # 15 03 0x 00
_HUNG_UP = re.compile("disconnected|Handshake|reset by|Broken pipe|Request timed out")
_BAD_LOGIN = "it refused the login. Check kafka.sasl_username, sasl_password and sasl_mechanism."


def _holds_no_login(record: logging.LogRecord) -> bool:
    """At DEBUG, the library logs each request and the bytes that it sends, passwords included."""
    arguments = record.args if isinstance(record.args, tuple) else ()
    is_login = any(type(argument).__name__.startswith("Sasl") for argument in arguments)
    return record.levelno > logging.DEBUG or not (is_login or record.msg == "%s Send: %r")


for _name in ("kafka.net.connection", "kafka.protocol.parser"):
    logging.getLogger(_name).addFilter(_holds_no_login)


def server_addresses(settings: KafkaSettings) -> list[str]:
    if settings.servers is None:
        raise ConfigError("Kafka's address is missing. Give --kafka HOST:PORT or STREAM_CTR_KAFKA.")
    addresses = [address.strip() for address in settings.servers.split(",")]
    for address in addresses:
        match = _ADDRESS.fullmatch(address)
        if match is None or (match[1] and not 0 < int(match[1]) < 65536):
            given = "" if "@" in settings.servers else f" (given {settings.servers!r})"
            raise ConfigError(
                f"Kafka's address{given} should be HOST:PORT, or several with commas between."
            )
    return addresses


def check_settings(settings: KafkaSettings) -> None:
    """Raise what `connect` would before it uses the network."""
    server_addresses(settings)
    _security_options(settings.security())


def connect(client_class: Any, settings: KafkaSettings, **options: Any) -> Any:
    """Make a kafka-python admin client, consumer or producer, connected to the cluster."""
    connection = {
        "bootstrap_servers": server_addresses(settings),
        "client_id": "stream-ctr",
        "bootstrap_timeout_ms": ANSWER_MS,
        "reconnect_backoff_max_ms": 500,
        "retry_backoff_ms": 25,
    }
    security = settings.security()
    # Only the network layer gets the password, as the admin client logs its own settings.
    network_options = _HANDSHAKE_LIMITS | _security_options(security)
    failures: dict[object, Exception] = {}
    # A constructor that fails leaves its IO thread and sockets open, unless we close them.
    with ExitStack() as on_failure:

        def make_network(**config: Any) -> Any:
            config |= network_options
            selector = NetworkSelector(**config)
            network = KafkaNetClient(selector, _Connections(selector, failures, config))
            on_failure.callback(network.close)
            return network

        try:
            client = client_class(kafka_client=make_network, **connection, **options)
        except errors.KafkaError as error:
            raise _explain([*failures.copy().values(), error], settings, security) from error
        on_failure.pop_all()
    return client


def refusal(error: object) -> str | None:
    """Why a broker will not let us in, if an error of either client shows that it never will."""
    text = str(error)
    if isinstance(error, errors.SaslAuthenticationFailedError) or "Authentication failed" in text:
        return _BAD_LOGIN
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return "it does not offer this kafka.sasl_mechanism."
    if isinstance(error, errors.IllegalSaslStateError):
        return "this port takes no SASL login. Use another, or unset the kafka.sasl_* settings."
    if _TLS_ALERT_AS_LENGTH.search(text):
        return "this port speaks TLS. Set kafka.tls = true, or STREAM_CTR_KAFKA_TLS=true."
    if reason := tls_refusal(text):
        return f"{reason}. Check the address, kafka.tls_ca_file and kafka.tls_cert_file."
    return None


def _explain(
    failures: list[Exception], settings: KafkaSettings, security: Security
) -> StreamCtrError:
    if reason := next(filter(None, map(refusal, failures)), None):
        return ConfigError(f"Cannot use Kafka at {settings.servers}: {reason}")
    # A broker that expects other security may just hang up, as one that is restarting does.
    if not any(_HUNG_UP.search(str(each)) for each in failures):
        advice = "Check the address, and that the broker is running."
    else:
        advice = (
            f"It hung up or was silent. Check that this port is for {security.protocol}, and "
            "whether it needs TLS, a client certificate or a SASL login (kafka.tls*, kafka.sasl_*)."
        )
    name = type(failures[-1]).__name__
    return UnavailableError(f"Cannot reach Kafka at {settings.servers} ({name}). {advice}")


def _security_options(security: Security) -> dict[str, Any]:
    options: dict[str, Any] = {"security_protocol": security.protocol}
    if security.tls:
        options["ssl_context"] = security.tls.load("Kafka")
    if sasl := security.sasl:
        options["sasl_mechanism"] = sasl.mechanism
        options["sasl_plain_username"] = sasl.username
        options["sasl_plain_password"] = sasl.password
    return options


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    """Keeps each broker's latest failure. The library only logs them, and reports a timeout."""

    def __init__(
        self, selector: Any, failures: dict[object, Exception], config: dict[str, Any]
    ) -> None:
        super().__init__(selector, **config)
        self._selector, self._failures = selector, failures

    def get_connection(self, node_id: object, *arguments: Any, **options: Any) -> Any:
        if not self.bootstrapped:
            seeds = [self._failures.get(seed.node_id) for seed in self.cluster.bootstrap_brokers()]
            if all(map(refusal, seeds)):
                raise errors.KafkaConnectionError("every bootstrap server refused us")
        known = self._conns.get(node_id)
        connection = super().get_connection(node_id, *arguments, **options)
        if connection is not known:
            connection.close_future.add_errback(partial(self._note_failure, node_id))
            connection.init_future.add_callback(lambda _: _decode_in_place(connection.parser))
            if self.ssl_enabled:  # the library would wait for ever for a TLS handshake
                self._selector.call_later(ANSWER_MS / 1000, lambda: _end_handshake(connection))
        return connection

    async def _build_transport(self, *arguments: Any, **options: Any) -> Any:
        transport = await super()._build_transport(*arguments, **options)
        transport._sock_recv = partial(_receive, transport)
        return transport

    def _note_failure(self, node_id: object, error: Exception) -> None:
        if not refusal(self._failures.get(node_id)):
            self._failures[node_id] = error


def _receive(transport: Any) -> tuple[bytes, Exception | None]:
    """What the socket has, or why it has nothing.

    The library reads 4 kB at a time, and waits for the GIL after each. It also drops what arrives
    together with a hang-up, and that is the broker's reason.
    """
    chunks, reason = [], "socket disconnected"
    try:
        while chunk := transport._sock.recv(_RECEIVE_BYTES):
            chunks.append(chunk)
            if len(chunk) > _LARGEST_TLS_RECORD:
                return b"".join(chunks), None  # spares a copy, and the loop will call again
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        return b"".join(chunks), None
    except OSError as error:
        reason = str(error)
    # After last words, the next read meets the hang-up again.
    return b"".join(chunks), None if chunks else errors.KafkaConnectionError(reason)


class _Response:
    """The library reads a header, and then all the rest, which its own buffer would copy twice."""

    def __init__(self, data: bytearray) -> None:
        self._data, self._at = memoryview(data), 0

    def read(self, size: int | None = None) -> bytes | memoryview:
        rest = self._data[self._at :]
        self._at += size or 0
        return rest if size is None else rest[:size].tobytes()

    def seek(self, at: int) -> None:
        self._at = at


def _decode_in_place(parser: Any) -> None:
    decode = parser._process_response
    parser._process_response = lambda data: decode(_Response(data))


def _end_handshake(connection: Any) -> None:
    if not connection.init_future.is_done:
        connection.close(errors.KafkaConnectionError("Handshake timed out"))
