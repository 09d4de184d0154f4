"""The built wheel works by itself, and writes nothing beside its own files."""

import os
import subprocess
import sys

import orjson

from tests.events import traffic, write_log
from tests.services import ROOT


def test_the_wheel_learns_without_writing_to_its_own_folder(tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--target", site, ROOT], check=True)
    installed = set(site.rglob("*"))
    assert site / "stream_ctr" / "py.typed" in installed

    impressions, clicks = traffic(500)
    logs = [write_log("shown.jsonl", impressions), "--clicks", write_log("clicked.jsonl", clicks)]
    environment = {
        **os.environ,
        "PYTHONPATH": str(site),
        "PYTHONDONTWRITEBYTECODE": "1",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    environment.pop("NUMBA_CACHE_DIR", None)

    def run(*command):
        return subprocess.run(command, env=environment, capture_output=True, check=True)

    first_run = run(site / "bin" / "stream-ctr", "replay", *logs, "--json")
    assert first_run.stderr.count(b"Compiling") == 1
    figures = orjson.loads(first_run.stdout)
    assert (figures["learned"], figures["positives"]) == (500, len(clicks))
    where = run(sys.executable, "-c", "import stream_ctr; print(stream_ctr.__file__)")
    assert where.stdout.decode().startswith(str(site))
    assert set(site.rglob("*")) == installed
    assert list((tmp_path / "cache").rglob("*.nbi"))
