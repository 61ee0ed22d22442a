"""The docs' own policy, and a way to see what a bandit hands to its policy."""

from pathlib import Path
from unittest.mock import patch

import numpy as np

from tests.support import documented

ROOT = Path(__file__).parents[2]
SafeThompson = documented("policies.md", "SafeThompson")


def inside(bandit, kind, context=None, available=None):
    """Return the bandit's own copy of its policy, whose class is `kind`, and a situation."""

    def uniform(policy, situation, rng):
        seen.append((policy, situation))
        return np.full(len(situation), 1 / len(situation))

    seen = []
    with patch.object(kind, "probabilities", uniform):
        bandit.probabilities(context, available=available)
    return seen[0]
