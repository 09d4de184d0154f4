"""A real `stream-ctr serve` on loopback, and short ways to talk to it."""

import http.client
import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import orjson
from prometheus_client.parser import text_string_to_metric_families

from tests.events import command
from tests.redis_tools import LOOPBACK
from tests.store_tools import ITEMS, PATIENCE_SECONDS, USER, wait_until

REQUEST = {"context": USER, "items": ITEMS}


class Server:
    def __init__(self, process, log_path, token):
        self.process, self._log_path = process, log_path
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.port = int(wait_until(self._announced)[1])
        self.url = f"http://{LOOPBACK}:{self.port}"

    def _announced(self):
        assert self.process.poll() is None, self.log
        return re.search(rf"http://{LOOPBACK}:(\d+)", self.log)

    @property
    def log(self):
        return self._log_path.read_text()

    def workers(self):
        listing = ["pgrep", "-P", str(self.process.pid)]
        return set(map(int, subprocess.run(listing, capture_output=True).stdout.split()))

    def connect(self):
        return closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=PATIENCE_SECONDS))

    def send(self, path, body=None, *, method=None, headers=None):
        """The status, and the answer: parsed if it is JSON."""
        body = orjson.dumps(body) if isinstance(body, dict) else body
        with self.connect() as connection:
            method = method or ("GET" if body is None else "POST")
            connection.request(method, path, body, self.headers | (headers or {}))
            return _parse(connection.getresponse())

    def ok(self, path, body=None, **options):
        status, answer = self.send(path, body, **options)
        assert status == 200, answer
        return answer

    @contextmanager
    def begin(self, *headers):
        """A socket on which a POST has got as far as its headers."""
        lines = ["POST /v1/score HTTP/1.1", "Host: test", *headers]
        lines += [f"{name}: {value}" for name, value in self.headers.items()]
        with socket.create_connection((LOOPBACK, self.port), PATIENCE_SECONDS) as connection:
            connection.sendall("\r\n".join([*lines, "", ""]).encode())
            yield connection

    def metrics(self):
        """By name and label values."""
        families = text_string_to_metric_families(self.ok("/metrics").decode())
        samples = [sample for family in families for sample in family.samples]
        return {(sample.name, *sample.labels.values()): sample.value for sample in samples}

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)


def _parse(response):
    body = response.read()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, orjson.loads(body) if is_json else body


def answer_on(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return _parse(response)


@contextmanager
def serving(store, *flags, token=None):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("STREAM_CTR_")}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        environment |= {"TMPDIR": folder} | ({"STREAM_CTR_TOKEN": token} if token else {})
        arguments = command("serve", "--port", 0, "--store", store, *flags)
        process = subprocess.Popen(arguments, stderr=log, env=environment, process_group=0)
        try:
            server = Server(process, Path(log.name), token)
            yield server
            assert "Traceback" not in server.log and "failed" not in server.log, server.log
            assert not token or token not in server.log
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
