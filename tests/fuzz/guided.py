"""Runs a target under atheris, which needs NUMBA_DISABLE_JIT=1 to see into kernels.

python -m tests.fuzz.guided scanner|formats [SECONDS]
"""

import importlib
import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import atheris


def run(name, seconds=600):
    with atheris.instrument_imports(include=["stream_ctr"]):
        target = importlib.import_module(f"tests.fuzz.{name}")
    folder = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    print(f"The corpus, and any input that fails, go in {folder}", file=sys.stderr)
    (folder / "corpus").mkdir()
    for index, seed in enumerate(target.seeds()):
        (folder / "corpus" / str(index)).write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.WORDS)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words) + "\n")
    verdicts, stop_at = Counter(), time.monotonic() + float(seconds)

    def test_one(data):
        verdicts[target.check(data)] += 1
        # libFuzzer's own time limit would end the process before the totals are printed.
        if time.monotonic() > stop_at:
            print(json.dumps({"inputs": verdicts.total(), **verdicts}), flush=True)
            os._exit(0)

    flags = [f"-dict={folder}/words", f"-artifact_prefix={folder}/", "-verbosity=0"]
    # Under atheris, memory grows by about 2 MB a second, though the same inputs alone keep it flat.
    limits = ["-timeout=20", f"-rss_limit_mb={1024 + 3 * int(seconds)}", "-max_len=2048"]
    atheris.Setup([sys.argv[0], *flags, *limits, str(folder / "corpus")], test_one)
    atheris.Fuzz()


if __name__ == "__main__":
    run(*sys.argv[1:])
