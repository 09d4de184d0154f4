"""A real Kafka and a real Redis for the tests, through scripts/services."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent


class Services:
    def __init__(self, folder):
        self.folder = folder

    def _run(self, *arguments):
        return subprocess.run(
            [ROOT / "scripts" / "services", *arguments],
            env={**os.environ, "STREAM_CTR_SERVICES": str(self.folder)},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout

    def up(self):
        exports = dict(line.split()[1].split("=") for line in self._run("up").splitlines())
        self.kafka = exports["STREAM_CTR_KAFKA"]
        self.redis = exports["STREAM_CTR_STORE"]

    def kill(self, name):
        self._run("kill", name)

    def down(self):
        self._run("down")
