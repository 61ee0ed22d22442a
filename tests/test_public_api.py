"""A program written against a release keeps working: its names, arguments and flags stay.

`python -m tests.test_public_api` prints a release's surface, for a new fixture.
"""

import argparse
import inspect
import json
from pathlib import Path
from unittest.mock import patch

import pytest

import bayesbandits as bb
from bayesbandits.cli import main

RELEASES = sorted((Path(__file__).parent / "fixtures").glob("api_*.json"))


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, default_of(p)] for p in parameters]


def default_of(parameter):
    if parameter.default is parameter.empty:
        return None
    shown = repr(parameter.default)
    return "an object" if " at 0x" in shown else shown


def is_ours(value):
    return getattr(value, "__module__", "").startswith("bayesbandits")


def describe(name, value):
    if inspect.ismodule(value):
        own = [n for n, v in vars(value).items() if getattr(v, "__module__", "") == value.__name__]
        for member in getattr(value, "__all__", own):
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        # Only the library builds a Situation.
        built = is_ours(value.__init__) and value is not bb.Situation
        yield name, signature(value) if built else None
        members = [n for kind in value.__mro__ if is_ours(kind) for n in vars(kind)]
        for member in {*members, *getattr(value, "__dataclass_fields__", ())}:
            if not member.startswith("_"):
                found = getattr(value, member, None)
                yield f"{name}.{member}", signature(found) if inspect.isroutine(found) else None
    else:
        yield name, signature(value)


def flags():
    stop = {"autospec": True, "side_effect": StopIteration}
    with (
        patch.object(argparse.ArgumentParser, "parse_known_args", **stop) as parse,
        pytest.raises(StopIteration),
    ):
        main([])
    (commands,) = (a.choices for a in parse.call_args[0][0]._actions if a.choices)
    for command, parser in commands.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"bayesbandits {command} {flag}", None


def surface():
    found = [pair for name in bb.__all__ for pair in describe(name, getattr(bb, name))]
    return dict(sorted([*found, *flags()]))


# The defaults that became learned from the rows, as CHANGELOG.md says.
SCALED = "gaussian_model poisson_model linear_model logistic_model UCB KLUCB MOSS GaussianThompson"
SCALED = [*SCALED.split(), "RAWUCB", "UCBS", "OSSB", "LinUCB", "GLMUCB"]
SCALES = ("prior_mean", "prior_sd", "noise_sd", "beta", "sigma", "width", "norm", "rho")


def with_learned_scales(call, old):
    learned = "'auto'" if call.endswith("_model") else "None"
    return [[n, kind, learned if call in SCALED and n in SCALES else d] for n, kind, d in old]


def takes_every_call(new, old):
    """Whether each old argument keeps its place and default, and each new one is optional."""
    by_name = {name: (kind, default) for name, kind, default in new}
    for place, (name, kind, default) in enumerate(old):
        if name not in by_name or default not in (None, by_name[name][1]):
            return False
        if kind != "KEYWORD_ONLY" and kind != "VAR_KEYWORD" and new[place][:2] != [name, kind]:
            return False
    known = {name for name, _, _ in old}
    return all(n in known or default or kind.startswith("VAR") for n, kind, default in new)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_released_names_and_signatures_stay(release):
    now, released = surface(), json.loads(release.read_text("utf-8"))
    assert released.keys() - now.keys() == set()
    released = {name: with_learned_scales(name, old) for name, old in released.items() if old}
    changed = [n for n, old in released.items() if not takes_every_call(now[n], old)]
    assert changed == []


@pytest.mark.parametrize(
    "new", [lambda b, a=1: 0, lambda a, b=2: 0, lambda a, *, b=1: 0, lambda a, b=1, *, c: 0]
)
def test_a_changed_signature_is_caught(new):
    old = signature(lambda a, b=1: 0)
    assert takes_every_call(signature(lambda a, b=1, c=2: 0), old)
    assert not takes_every_call(signature(new), old)


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in surface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
