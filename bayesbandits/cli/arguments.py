"""The command's options. Only the standard library is imported here."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayesbandits: error: {message} (see {self.prog} --help)\n")


def _within(kind: type, least: float, below: float = float("inf")) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            value = kind(text)
            if least <= value < below:
                return value
        except ValueError:
            pass
        limit = f" to below {below}" if below < float("inf") else ""
        number = "whole number" if kind is int else "number"
        raise ArgumentTypeError(f"must be a {number} from {least}{limit}, not {text!r}")

    return read


def parse(argv: Sequence[str] | None) -> Namespace:
    parser = _Parser(prog="bayesbandits", description="Thompson sampling from any PyMC model.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose, parts in [
        ("recommend", "read a log, and allocate the next rounds", (_recommend, _log, _output)),
        ("evaluate", "estimate from a log what the bandit would earn", (_evaluate, _log, _output)),
        ("simulate", "play a model against its simulated environment", (_simulate, _output)),
        ("demo", "find a dose, then learn to read handwritten digits", ()),
    ]:
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        for add in parts:
            add(command)
        command.add_argument("--seed", type=_within(int, 0), default=0, help="(default: 0)")
    arguments, rest = parser.parse_known_args(argv)
    if hasattr(arguments, "log"):
        # argparse gives up on positionals once an option comes between them.
        paths = [*filter(None, [arguments.model]), *arguments.log]
        paths += [Path(word) for word in rest if word[:1] != "-"]
        rest = rest if any(word[:1] == "-" for word in rest) else []
        has_model = len(paths) > 1 and paths[0].suffix.lower() == ".py"
        arguments.model, arguments.logs = (paths[0], paths[1:]) if has_model else (None, paths)
        if len({path.resolve() for path in paths}) < len(paths):
            parser.error("a log is given twice, so its rows would count twice")
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    _check_outputs(parser, arguments)
    return arguments


def _check_outputs(parser: ArgumentParser, arguments: Namespace) -> None:
    given = [vars(arguments).get("model"), *vars(arguments).get("logs", ())]
    taken = [path.resolve() for path in given if path]
    for name in ("csv", "report"):
        path = vars(arguments).get(name)
        if path:
            if path.resolve() in taken:
                parser.error(f"--{name} would overwrite {path}")
            if path.is_dir() or not path.parent.is_dir():
                parser.error(f"--{name} must be a file in a folder that exists, not {path}")
            taken.append(path.resolve())


def _recommend(command: ArgumentParser) -> None:
    command.add_argument(
        "--context",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an input that the reward depends on; a vector is NAME=1,0.5",
    )
    command.add_argument("--by", metavar="COLUMN", help="give an allocation for each segment")
    add = command.add_argument_group("lift").add_argument
    add("--control", metavar="ARM", help="also show each arm's reward minus this arm's")
    add("--propensity", metavar="COLUMN", help="each choice's chance, for a confidence sequence")
    add("--bounds", type=float, nargs=2, metavar=("LOW", "HIGH"), help="of one round's reward")


def _evaluate(command: ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--train",
        type=_within(float, 0, 1),
        metavar="SHARE",
        help="learn from this share of the log first (default: 0.5, or 0 with --learning)",
    )
    add("--learning", action="store_true", help="keep learning during the replay")
    add("--propensity", metavar="COLUMN", help="the chance that each choice had")
    add("--reward", metavar="COLUMN", help="each row's reward, if the model cannot work it out")
    add("--bounds", type=float, nargs=2, metavar=("LOW", "HIGH"), help="of one round's reward")


def _simulate(command: ArgumentParser) -> None:
    add, count = command.add_argument, _within(int, 1, 10**9)
    add("model", type=Path, metavar="MODEL.py", help="defines `model` and `environment`")
    add("--horizon", type=count, help="rounds in a run (default: the file's HORIZON, or 1000)")
    add("--runs", type=count, default=20, help="(default: 20)")
    add("--batch", type=count, default=1, help="rounds between updates (default: 1)")
    add("--together", action="store_true", help="give each batch one arm, as for a cohort")
    add("--arms", action="store_true", help="show the operating characteristics, by arm")
    add("--jobs", type=count, default=1, help="processes (default: 1)")


def _log(command: ArgumentParser) -> None:
    add = command.add_argument
    add("model", type=Path, nargs="?", metavar="MODEL.py", help="defines `model`; optional")
    add("log", type=Path, nargs="+", metavar="LOG", help="CSV, TSV, xlsx or Parquet files")
    add("--floor", type=_within(float, 0, 1), default=0.0, help="the least share for each arm")
    add = command.add_argument_group("reading the log").add_argument
    add("--arm", metavar="COLUMN", help="the arms' labels")
    add("--outcome", metavar="COLUMN", help="the outcomes, or counts of successes")
    add("--count", metavar="COLUMN", help="how many times each row occurred")
    add("--no-counts", action="store_true", help="each row is one outcome, whatever else it holds")
    add("--no-totals", action="store_true", help="no row is a total, even if it looks like one")
    add("--sheet", help="of a workbook")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, for numbers like 1,234")
    add("--encoding", default="utf-8", help="of a text file (default: utf-8)")
    add = command.add_argument_group("with no model file").add_argument
    add("--trials", metavar="COLUMN", help="the trials behind each count of successes")
    add("--wide", action="store_true", help="each arm has its own column of outcomes")
    add("--family", choices=["bernoulli", "poisson", "normal"], help="the kind of outcome")
    add("--minimize", action="store_true", help="lower outcomes are better")


def _output(command: ArgumentParser) -> None:
    add = command.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--csv", type=Path, metavar="FILE", help="also write the table for a spreadsheet")
    add("--report", type=Path, metavar="FILE", help="also write one HTML page, with plots")
