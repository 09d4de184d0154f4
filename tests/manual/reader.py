"""Follows a page's blocks in order, in the current folder, on the tests' own servers.

| Block | What is done with it |
|---|---|
| `sh`, `console` | Each command is run, unless it is in NOT_RUN, and shown output is compared. |
| `python` | Run, with the names of the page's earlier blocks. After `>>>`, output is compared too. |
| `toml` | Loaded as a config. If its first line is `# NAME.toml`, it is saved under that name. |
| `json` | Replayed as impressions and, on the last line, a click, under the page's latest config. |
| PROSE | Nothing. |

Any other block or program fails. A shell block that needs the reader's own data is marked
`your-data` after its language, and is only parsed. test_docs.py parses the rest as well.
"""

import contextlib
import doctest
import io
import os
import re
import subprocess
import tomllib
from pathlib import Path
from urllib.request import urlopen

from stream_ctr import Producer, Scorer
from stream_ctr.config import load_config
from tests.events import command
from tests.logs import cli, learn_afresh, write_text
from tests.manual.pages import steps
from tests.manual.shapes import assert_same_shape
from tests.redis_tools import LOOPBACK, free_port
from tests.store_tools import PATIENCE_SECONDS, wait_until

PROSE = ("text", "mermaid")
YOUR_DATA = "your-data"
START_SERVICES = ["eval", "$(scripts/services up)"]
# They install, start containers, or run the tests and benchmarks.
NOT_RUN = re.compile(r"pip|python3|source|git|docker|kubectl|schemathesis|scripts/\w+")
RUN_BY_BASH = ("cat", "curl", "head", "mkdir", "tail")
# Added to commands that would run until Ctrl-C, or wait out a click window. The last flag wins.
_SHORT_WAIT = ["--until-caught-up", "--window", "500ms", "--grace", "200ms"]
ENDINGS = {
    "train": _SHORT_WAIT,
    "join": _SHORT_WAIT,
    "simulate": ["--events", "600", "--rate", "6000", "--click-delay", "20ms"],
}
_PORT_FLAG = r"--(?:metrics-)?port[ =](\d+)"
_ADDRESS = "|".join(
    [
        r"[a-z+]+://[^\s\"'/]*",
        r"(?:(?<=--kafka )|(?<=curl ))\w[^\s/]*",
        r"\b(?:localhost|[a-z][\w.-]*(?=:\d{4})|\d+(?:\.\d+){3})(?::\d+)?",
    ]
)


class Reader:
    def __init__(self, services, monkeypatch):
        self._services, self._monkeypatch = services, monkeypatch
        self._names, self._settings = {}, {}
        self._ports, self._processes = {}, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for value in self._names.values():
            if isinstance(value, Producer | Scorer):
                value.close()
        for process in self._processes:
            process.terminate()
        assert {process.wait(PATIENCE_SECONDS) for process in self._processes} <= {0}

    def use_services(self):
        self._monkeypatch.setenv("STREAM_CTR_KAFKA", self._services.kafka)
        self._monkeypatch.setenv("STREAM_CTR_STORE", self._services.redis)

    def follow(self, blocks):
        readers = {"sh": self._shell, "console": self._shell, "python": self._python}
        readers |= {"toml": self._config, "json": self._events}
        for block in blocks:
            if block.language in PROSE or YOUR_DATA in block.marks:
                continue
            try:
                readers[block.language](block)
            except Exception as error:
                error.add_note(f"In {block.place}")
                raise

    def _aimed_here(self, text):
        """With our servers and free ports in place of the page's. Any other address is refused."""
        for port in re.findall(_PORT_FLAG, text):
            self._ports[port] = str(free_port())
        text = re.sub(_PORT_FLAG, lambda flag: flag[0].replace(flag[1], self._ports[flag[1]]), text)
        ours = {f"localhost:{port}": f"{LOOPBACK}:{free}" for port, free in self._ports.items()}
        ours["localhost:9092"] = self._services.kafka
        ours["localhost:6379"] = self._services.redis.split("/")[2]
        for theirs, address in ours.items():
            text = text.replace(theirs, address)
        foreign = {found.rpartition("/")[2] for found in re.findall(_ADDRESS, text)} - {
            *ours.values()
        }
        assert not foreign, f"No server of the tests stands in for {foreign}."
        return text

    def _shell(self, block):
        for step in steps(block):
            if not NOT_RUN.fullmatch(step.words[0]):
                printed = self._run(step._replace(text=self._aimed_here(step.text)))
                assert_same_shape(step.shown, printed or "")

    def _run(self, step):
        match [os.path.expandvars(word) for word in step.words if word != "&"]:
            case ["stream-ctr", *arguments, ">", file]:
                Path(file).write_text(self._stream_ctr(arguments))
            case ["stream-ctr", *arguments]:
                return self._stream_ctr(arguments)
            case ["export", *assignments]:
                for assignment in assignments:
                    self._monkeypatch.setenv(*assignment.split("=", 1))
            case ["cd", folder]:
                self._monkeypatch.chdir(folder)
            case [program, *_] if program in RUN_BY_BASH:
                assert program != "curl" or LOOPBACK in step.text, (
                    "No server of the tests is named."
                )
                return subprocess.check_output(["bash", "-c", step.text], text=True)
            case words:
                assert words == START_SERVICES, f"No rule says whether to run {words[0]}."
                self.use_services()

    def _stream_ctr(self, arguments):
        if port := re.search(_PORT_FLAG, " ".join(arguments)):  # it is there to be called
            self._processes.append(subprocess.Popen(command(*arguments)))
            wait_until(lambda: self._is_ready(self._processes[-1], port[1]))
            return ""
        ending = [] if "--out" in arguments else ENDINGS.get(arguments[0], [])
        return cli(*(word for word in arguments if word != "--watch"), *ending)

    def _is_ready(self, process, port):
        assert process.poll() is None
        with contextlib.suppress(OSError), urlopen(f"http://{LOOPBACK}:{port}/readyz"):
            return True

    def _python(self, block):
        text = self._aimed_here(block.text)
        examples = doctest.DocTestParser().get_examples(text)
        if not examples:
            exec(compile(text, block.place, "exec"), self._names)
        for example in examples:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(example.source, block.place, "single"), self._names)
            assert_same_shape(example.want, printed.getvalue())

    def _config(self, block):
        named = re.match(r"# (\w+\.toml)\n", block.text)
        path = Path(named[1] if named else "unnamed.toml")
        path.write_text(self._aimed_here(block.text) if named else block.text)
        load_config(path, {})
        self._settings = tomllib.loads(block.text)
        if not named:
            path.unlink()

    def _events(self, block):
        *shown, click = block.text.splitlines()
        logs = write_text("shown.jsonl", "\n".join(shown)), write_text("clicked.jsonl", click)
        if "type" in self._settings.get("events", {}):  # one log for both
            logs = [logs]
        figures = learn_afresh(*logs, **self._settings, guard={"enabled": False})
        assert (figures["rejected"], figures["positives"]) == (0, 1), "An event was not understood."
