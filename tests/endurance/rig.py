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
    def __init__(self, stack, folder, services, config, **topic_config):
        self.folder, self.services, self._stack = folder, services, stack
        self.impressions_topic = make_topic(services.kafka, 4, **topic_config)
        self.clicks_topic = make_topic(services.kafka, 3, **topic_config)
        self.log = folder / "trainer.log"
        self._config = config

    def start(self, arguments, **options):
        process = self._stack.enter_context(subprocess.Popen(arguments, **options))
        self._stack.callback(process.kill)
        return process

    def train(self, store, *flags, client="auto"):
        """The log then holds only this trainer's lines."""
        rejects = "--rejects", self.folder / "rejects.jsonl"
        return self.run("train", store, self.log, *rejects, *flags, client=client)

    def run(self, name, store, log, *flags, client="auto"):
        config = self.folder / f"{client}.toml"
        if not config.exists():
            config.write_text(f'{self._config}[kafka]\nclient = "{client}"\n')
        arguments = command(
            *(name, "--kafka", self.services.kafka, "--store", store, "--config", config),
            *("--impressions-topic", self.impressions_topic, "--clicks-topic", self.clicks_topic),
            *("--json", *flags),
        )
        with log.open("w") as lines:
            return self.start(arguments, stdout=subprocess.PIPE, stderr=lines)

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
def make_rig(config, **topic_config):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-ctr-")))
        services = Services(folder / "services")
        stack.callback(services.down)
        services.up()
        yield Rig(stack, folder, services, config, **topic_config)


def conclude(checks):
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    sys.exit(0 if all(checks.values()) else 1)
