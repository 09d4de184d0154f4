"""A Redis that a test may ruin, and a loopback proxy that loses what a network can."""

import random
import socket
import subprocess
import threading
import time
from contextlib import suppress

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.store_tools import wait_until

LOOPBACK = "127.0.0.1"


def free_port():
    """Below the ephemeral range, so that no client takes it while its server is away."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, random.SystemRandom().randrange(10_000, 20_000)))
            return probe.getsockname()[1]


class RedisServer:
    """`lines` go in its config. With `tls`, a `Certificates`, it demands a client certificate."""

    def __init__(self, folder, *lines, password=None, tls=None, sentinel=False):
        folder.mkdir()
        self._folder, self.port = folder, free_port()
        self.host = f"{LOOPBACK}:{self.port}"
        self.url = f"redis://{self.host}/0"
        self._flags = ["--sentinel"] if sentinel else []
        self._lines = [f"bind {LOOPBACK}", f"port {0 if tls else self.port}", *lines]
        if not sentinel:
            self._lines += ['save ""', "repl-diskless-sync-delay 0"]
        if password:
            self._lines += [f"requirepass {password}"]
        if tls:
            self._lines += [
                f"tls-port {self.port}",
                f"tls-ca-cert-file {tls.ca}",
                f"tls-cert-file {tls.server}",
                f"tls-key-file {tls.server}",
                "tls-replication yes",
                "tls-cluster yes",
            ]
        secure = {"ssl": True, **tls.redis_options} if tls else {}
        self.client = redis.Redis(
            LOOPBACK, self.port, password=password, retry=Retry(NoBackoff(), 0), **secure
        )

    def start(self):
        """It keeps only what `client.save()` wrote."""
        (self._folder / "redis.conf").write_text("\n".join(self._lines))
        self._process = subprocess.Popen(
            ["redis-server", "./redis.conf", *self._flags],
            cwd=self._folder,
            stdout=subprocess.DEVNULL,
        )
        wait_until(self._answers)

    def _answers(self):
        assert self._process.poll() is None
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.close()

    def calls(self, command):
        """How often it has run the command."""
        return self.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    def become_copy_of(self, primary):
        """Replicate until now, and then take writes, as a replica does in a failover."""
        self.client.replicaof(LOOPBACK, primary.port)
        primary.client.set("copied", 1)
        wait_until(lambda: self.client.info("replication")["master_link_status"] == "up")
        wait_until(lambda: self.client.exists("copied"))
        self.client.replicaof("NO", "ONE")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class Proxy:
    def __init__(self, port):
        self.port = port  # where new connections go; None hangs up on them
        self.bytes_per_second = None  # towards the server
        self.losses = 0
        self._lose = self._spare = None
        self._listener = socket.create_server((LOOPBACK, 0))
        self._sockets = set()
        self.url = f"redis://{LOOPBACK}:{self._listener.getsockname()[1]}/0"

    def lose(self, what, marker, *, after=0, times=1):
        """Hang up on the "request" or the "reply" of transactions that hold `marker`."""
        self._spare, self._times, self._lose = after, times, (what, marker)

    def switch_to(self, port):
        self.port = port
        _hang_up(*self._sockets.copy())

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        self._sockets.add(client)
        with client, suppress(OSError):
            if port := self.port:
                with socket.create_connection((LOOPBACK, port)) as server:
                    for end in (client, server):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    mute = threading.Event()
                    replies = threading.Thread(target=_pass_replies, args=[server, client, mute])
                    replies.start()
                    with suppress(OSError):
                        self._pass_requests(client, server, mute)
                    _hang_up(server)
                    replies.join()
        self._sockets.discard(client)

    def _pass_requests(self, client, server, mute):
        request = b""
        while received := client.recv(1 << 16):
            request += received
            if b"\r\nMULTI\r\n" in request and not request.endswith(b"\r\nEXEC\r\n"):
                continue
            loss = self._loss_for(request)
            if loss == "request":
                server.sendall(request[:-3])
                return
            if loss == "reply":
                mute.set()
            if self.bytes_per_second:
                time.sleep(len(request) / self.bytes_per_second)
            server.sendall(request)
            request = b""

    def _loss_for(self, request):
        if not (self._lose and request.endswith(b"\r\nEXEC\r\n") and self._lose[1] in request):
            return None
        self._spare -= 1
        if not -self._times <= self._spare < 0:
            return None
        self.losses += 1
        return self._lose[0]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _hang_up(self._listener)
        self._listener.close()
        self.switch_to(None)


def _pass_replies(server, client, mute):
    with suppress(OSError):
        while (reply := server.recv(1 << 16)) and not mute.is_set():
            client.sendall(reply)
    _hang_up(client)


def _hang_up(*sockets):
    for end in sockets:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
