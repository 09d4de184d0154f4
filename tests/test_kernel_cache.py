"""Whatever has become of the cache on disk, kernels run and are those of this source."""

import errno
import runpy
from pathlib import Path

import pytest
from numba.core import caching

from stream_ctr.compiled import jit


def double(number):
    return 2 * number


def is_loaded():
    """As in a new process. Otherwise it was compiled."""
    kernel = jit.kernel(double)
    assert kernel(21) == 42
    return bool(kernel.stats.cache_hits)


@pytest.fixture(autouse=True)
def filled_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    assert not is_loaded()


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda stored: b""),
        ("nbc", lambda stored: stored[: len(stored) // 2]),
        ("nbc", lambda stored: stored.replace(b"ELF", b"\0\0\0").replace(b"double", b"treble")),
    ],
    ids=["empty index", "cut short", "changed"],
)
def test_a_damaged_file_is_replaced(suffix, damage, tmp_path):
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert not is_loaded()
    assert is_loaded()


def test_a_full_disk_only_costs_compiling_again(monkeypatch, tmp_path, caplog):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    next(tmp_path.rglob("*.nbi")).unlink()
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", fail)
    assert not is_loaded()
    assert "No space left" in caplog.text


def test_the_folder_that_numba_falls_back_on_gives_no_kernel_of_another_source(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", "file/unwritable")
    monkeypatch.setattr(caching.InTreeCacheLocator, "get_cache_path", lambda _: "fallback")
    assert not is_loaded()
    assert is_loaded()
    monkeypatch.setattr(jit, "_source_digest", lambda: "upgraded")
    assert not is_loaded()


def test_a_change_to_a_constant_in_a_kernels_own_file_is_noticed(tmp_path):
    for answer in (1, 22):
        source = f"ANSWER = {answer}\ndef ask():\n    return ANSWER\n"
        (path := tmp_path / "own.py").write_text(source)
        assert jit.kernel(runpy.run_path(str(path), run_name=__name__)["ask"])() == answer
