"""Stores a dict of plain values and arrays as a zip of JSON and .npy files."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import IO, Any

import numpy as np

from bayesbandits.data.types import Array
from bayesbandits.storage.values import json_reader, to_json

FORMAT = 3
MARK, _DOCUMENT = "bayesbandits_format", "bandit.json"
# The errors that zipfile, json and NumPy raise for a truncated or corrupted file.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
    *(LookupError, TypeError, ValueError, OverflowError),
)


def write_archive(file: IO[bytes], document: dict[str, Any]) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def keep(array: Array) -> str:
            name = f"{len(archive.filelist)}.npy"
            member = BytesIO()
            np.lib.format.write_array(member, array, allow_pickle=False)
            archive.writestr(name, member.getbuffer())
            return name

        archive.writestr(_DOCUMENT, to_json({MARK: FORMAT} | document, keep))


def read_archive(file: IO[bytes], what: str) -> dict[str, Any]:
    with refusing_damage(what), zipfile.ZipFile(file) as archive:
        # A damaged header could ask for any amount of memory, so the checksums come first.
        member = archive.testzip()
        if member:
            raise ValueError(f"{member} fails its checksum")

        def fetch(name: str) -> Array:
            with archive.open(name) as member:
                return np.lib.format.read_array(member, allow_pickle=False)

        document = json_reader(fetch)(archive.read(_DOCUMENT).decode())
        newer = document[MARK] > FORMAT
    if newer:
        raise ValueError(
            f"{what} has format {document[MARK]}, and this bayesbandits reads up to {FORMAT}. "
            "Upgrade bayesbandits."
        )
    return document


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    """Turn the errors of reading a corrupt file into one ValueError. `what` names the file."""
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(
            f"{what} is cut short or damaged, or bayesbandits did not write it ({error})"
        ) from error
