"""Replaces a file atomically, so that a crash never leaves it half written."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, and move that file to `path` when the block ends."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {str(Path(path).parent)!r} to save into")
    with TemporaryDirectory(prefix=".saving-", dir=target.parent) as scratch:
        new = Path(scratch, "new")
        yield new
        _flush(new, os.O_RDWR)
        if target.is_file():
            shutil.copymode(target, new)
        new.replace(target)
    if os.name == "posix":
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
