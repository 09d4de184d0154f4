"""Runs the service: Gunicorn keeps the workers alive, and each is a Uvicorn server.

The parent takes the port and loads the model, so that a failure is reported once. It goes on following
the store, and workers are forked from it: a dead one is replaced at once, even while the store is away.
"""

import gc
import logging
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import uvicorn
from gunicorn import glogging
from gunicorn.app.base import BaseApplication
from gunicorn.workers.base import Worker
from starlette.types import ASGIApp

from stream_ctr.errors import ConfigError
from stream_ctr.http.admission import BODY_SECONDS
from stream_ctr.http.app import Service
from stream_ctr.http.archive import prepare_folder
from stream_ctr.http.settings import ServeSettings
from stream_ctr.http.waiting import answering_probes
from stream_ctr.scoring.scorer import Scorer

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = BODY_SECONDS + 5
_FLUSH_SECONDS = 5  # with the above, inside the 30 s that Kubernetes allows
_HUNG_SECONDS = 30
_IDLE_SECONDS = 75  # over the 60 s of common load balancers, so that they close first
_UVICORN: dict[str, Any] = {
    "http": "zttp",  # httptools loses the body after `Upgrade: h2c`, which Java's client sends
    "ws": "none",
    "log_config": None,
    "log_level": "error",  # its warnings are of clients' mistakes, one for each request
    "access_log": False,
    "proxy_headers": False,
    "server_header": False,
    "timeout_keep_alive": _IDLE_SECONDS,
}


def serve(settings: ServeSettings, open_scorer: Callable[[], Scorer]) -> None:
    """Ends the process, on SIGTERM or Ctrl-C."""
    if settings.archive:
        prepare_folder(settings.archive)
    listener = _listen(settings.host, settings.port)
    with answering_probes(listener, _UVICORN):
        scorer = open_scorer()
    host, port = listener.getsockname()[:2]
    if not settings.token and not ip_address(host).is_loopback:
        logger.warning("There is no token, so anyone who can reach the port can score.")
    # A `with` would not do: workers leave through this frame too.
    shared = Path(tempfile.mkdtemp(prefix="stream-ctr-serve-"))

    def announce(_: object) -> None:
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        logger.info("Serving %s at %s (see /docs).", scorer.stats()["model"], url)

    def clean_up(_: object) -> None:
        scorer.close()
        shutil.rmtree(shared, ignore_errors=True)

    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": settings.workers,
        "worker_class": _UvicornWorker,
        "logger_class": _OurLog,
        "timeout": _HUNG_SECONDS,
        "graceful_timeout": _DRAIN_SECONDS + _FLUSH_SECONDS,
        "control_socket_disable": True,
        "when_ready": announce,
        "on_exit": clean_up,
    }
    gc.freeze()  # so that collections are short, and leave shared pages shared
    _Supervisor(lambda: Service(settings, scorer, shared), options).run()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise ConfigError(
            f"Cannot listen on {host} port {port}: {reason}. Change --host or --port."
        ) from None


class _Supervisor(BaseApplication):  # type: ignore[misc]
    def __init__(self, make_app: Callable[[], ASGIApp], options: dict[str, Any]) -> None:
        self.load, self._options = make_app, options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)


class _OurLog(glogging.Logger):  # type: ignore[misc]
    def setup(self, _: object) -> None:
        """Adds no handlers, so that warnings take the program's own format."""
        self.error_log.propagate = True


class _UvicornWorker(Worker):  # type: ignore[misc]
    def run(self) -> None:
        async def heartbeat() -> None:
            self.notify()
            if not self.alive or os.getppid() != self.ppid:
                server.should_exit = True

        config = uvicorn.Config(
            self.wsgi,
            loop="uvloop",
            lifespan="on",
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            timeout_notify=0,
            callback_notify=heartbeat,
            **_UVICORN,
        )
        server = uvicorn.Server(config)
        # Ctrl-C comes as both of these. Uvicorn raises a signal again once it has finished.
        for number in (signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, self.handle_exit)
        server.run([listener.sock for listener in self.sockets])
