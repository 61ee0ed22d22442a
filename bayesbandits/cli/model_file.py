"""Runs a user's model file."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

import bayesbandits as bb
from bayesbandits.errors import listing


def load(path: Path, *required: str) -> dict[str, Any]:
    """Return the file's globals. As for a script, it can import the modules beside it."""
    if path.suffix.lower() != ".py":
        raise ValueError(f"{path}: a model file must end in .py")
    path.stat()
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        names = runpy.run_path(str(path), run_name="bayesbandits_model")
    except (Exception, SystemExit) as error:  # it is the user's code
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)
    lacking = [name for name in required if name not in names]
    if lacking:
        raise ValueError(f"{path} must define {listing(lacking)}, outside any function")
    return names


def bandit(names: dict[str, Any], model: str = "model", **settings: Any) -> "bb.Bandit":
    inference = names.get("inference", "auto") if model == "model" else "auto"
    settings |= {"inference": inference, "constraints": names.get("constraints", ())}
    return bb.Bandit(names[model], names.get("policy"), **settings)
