"""The docs' own policy, and a way to see what a bandit hands to its policy."""

import ast
import re
from pathlib import Path
from unittest.mock import patch

import numpy as np

import bayesbandits as bb

ROOT = Path(__file__).parents[2]


def _documented(name):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/policies.md").read_text("utf-8"), re.S
    )
    (node,) = [n for n in ast.parse("".join(blocks)).body if getattr(n, "name", None) == name]
    exec(ast.unparse(node), scope := {"bb": bb, "np": np, "__name__": __name__})
    return scope[name]


SafeThompson = _documented("SafeThompson")


def inside(bandit, kind, context=None, available=None):
    """Return the bandit's own copy of its policy, whose class is `kind`, and a situation."""

    def uniform(policy, situation, rng):
        seen.append((policy, situation))
        return np.full(len(situation), 1 / len(situation))

    seen = []
    with patch.object(kind, "probabilities", uniform):
        bandit.probabilities(context, available=available)
    return seen[0]
