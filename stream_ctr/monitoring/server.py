"""Serves /metrics, /healthz and /readyz from threads of its own."""

import logging
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from socketserver import ThreadingTCPServer
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, Metric, MetricsHandler, ProcessCollector
from prometheus_client.registry import Collector

from stream_ctr.errors import ConfigError
from stream_ctr.monitoring.exposition import model_metrics

logger = logging.getLogger(__name__)


class Watched(Protocol):
    def figures(self) -> Mapping[str, Any]: ...
    def why_not_alive(self) -> str | None: ...
    def why_not_ready(self) -> str | None: ...


class _Figures(Collector):
    def __init__(self, read: Callable[[], Mapping[str, Any]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        return model_metrics(self._read())


def _handler(watched: Watched) -> type[MetricsHandler]:
    checks = {"/healthz": watched.why_not_alive, "/readyz": watched.why_not_ready}

    class Handler(MetricsHandler):
        registry = CollectorRegistry()
        timeout = 10  # seconds that a silent client may keep its thread

        def handle(self) -> None:
            with suppress(ConnectionError):  # a probe that gave up
                super().handle()

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path in checks:
                problem = checks[path]()
                self._answer(503 if problem else 200, problem or "ok")
            else:
                self._answer(404, "Try /metrics, /healthz or /readyz.")

        def _answer(self, status: int, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode(errors="replace"))

    Handler.registry.register(_Figures(watched.figures))
    ProcessCollector(registry=Handler.registry)
    return Handler


@contextmanager
def serving(watched: Watched, host: str, port: int) -> Iterator[int]:
    """Gives the port, which the system chooses if it is 0."""

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((host, port), _handler(watched))
    except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
        raise ConfigError(
            f"Cannot serve metrics on {host} port {port}: {error}. "
            "Choose another --metrics-port or --metrics-host."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        port = server.server_address[1]
        logger.info("Serving /metrics, /healthz and /readyz on %s port %d.", host, port)
        try:
            yield port
        finally:
            server.shutdown()
