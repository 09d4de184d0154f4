"""Files that commands write. None replaces another unasked, and each appears whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stream_ctr.errors import ConfigError

_START_BYTES = 4096


@dataclass(frozen=True)
class OutputFile:
    """Checked as it is made, so make it before the work that it is to hold."""

    path: Path
    overwrite: bool
    # Whether a file that starts so is an earlier output, which is replaced without being asked.
    is_earlier: Callable[[bytes], bool] = lambda _: False

    def __post_init__(self) -> None:
        self._check()

    def __str__(self) -> str:
        return str(self.path).encode(errors="replace").decode()  # JSON has only UTF-8

    def _check(self) -> None:
        path = self.path
        if path.is_dir():
            raise ConfigError(f"Cannot write {path}: it is a folder. Give a file's name.")
        if not path.parent.is_dir():
            raise ConfigError(
                f"Cannot write {path}: there is no folder {path.parent}. Make it first."
            )
        if not os.access(path.parent, os.W_OK):
            raise ConfigError(f"Cannot write {path}: its folder is read-only. Choose another.")
        if path.is_file():
            with path.open("rb") as old:
                if self.overwrite or self.is_earlier(old.read(_START_BYTES)):
                    return
            raise ConfigError(f"{path} exists. Choose another name, or add --overwrite.")
        if os.path.lexists(path):
            raise ConfigError(
                f"Cannot write {path}: it is not an ordinary file. Choose another name."
            )

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A path to write to, which then takes the file's place."""
        from tempfile import TemporaryDirectory

        target = self.path.resolve()
        try:
            with TemporaryDirectory(dir=target.parent, prefix=".stream-ctr-") as folder:
                yield (draft := Path(folder, "draft"))
                self._check()  # the work may have been long enough for a file to appear
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                draft.replace(target)
        except OSError as error:
            raise ConfigError(f"Cannot write {self.path}: {error.strerror}.") from None

    def write_text(self, text: str) -> None:
        with self.draft() as draft:
            draft.write_text(text, encoding="utf-8")
