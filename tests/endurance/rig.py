"""Services, topics and trainer processes that are all gone when a run ends."""

import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import orjson

from tests.events import command
from tests.kafka_tools import make_topic
from tests.services import Services

PATIENCE_SECONDS = 180


class Rig:
    def __init__(self, stack, folder, services, config):
        self.folder, self.services, self._stack = folder, services, stack
        self.impressions_topic = make_topic(services.kafka, 4)
        self.clicks_topic = make_topic(services.kafka, 3)
        self.log = folder / "trainer.log"
        self._config = folder / "config.toml"
        self._config.write_text(config)

    def start(self, arguments, **options):
        process = self._stack.enter_context(subprocess.Popen(arguments, **options))
        self._stack.callback(process.kill)
        return process

    def train(self, store, *flags):
        """The log then holds only this trainer's lines."""
        arguments = command(
            *("train", "--kafka", self.services.kafka, "--store", store, "--config", self._config),
            *("--impressions-topic", self.impressions_topic, "--clicks-topic", self.clicks_topic),
            *("--rejects", self.folder / "rejects.jsonl", "--json", *flags),
        )
        with self.log.open("w") as log:
            return self.start(arguments, stdout=subprocess.PIPE, stderr=log)

    def catch_up(self, store):
        trainer = self.train(store, "--until-caught-up")
        output = trainer.communicate()[0]
        if trainer.returncode:
            self.fail("The trainer failed.")
        return orjson.loads(output)

    def wait(self, trainer, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if trainer.poll() is not None or time.monotonic() > deadline:
                self.fail("The trainer exited or stalled.")
            time.sleep(0.002)

    def fail(self, reason):
        sys.exit(f"{reason} Its log ends:\n{self.log.read_text()[-3000:]}")


@contextmanager
def make_rig(config):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-ctr-")))
        services = Services(folder / "services")
        stack.callback(services.down)
        services.up()
        yield Rig(stack, folder, services, config)


def conclude(checks):
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    sys.exit(0 if all(checks.values()) else 1)
