"""The `bayesbandits` command."""

import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from io import TextIOWrapper

from bayesbandits.cli.arguments import parse


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse(argv)  # before any heavy import, so that --help does not wait
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command == "demo":
            return import_module("bayesbandits.cli.demo").run(arguments.seed)
        # What a model file prints must not spoil the JSON.
        with warnings.catch_warnings(record=True) as caught, redirect_stdout(sys.stderr):
            warnings.simplefilter("default", UserWarning)
            result = import_module(f"bayesbandits.cli.{arguments.command}").run(arguments)
        import_module("bayesbandits.cli.output").deliver(result, caught, arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print("bayesbandits: error:", *message.split(), file=sys.stderr)
        sys.exit(1)
