"""The table of arms."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesbandits.data.arms import arm_index
from bayesbandits.data.types import Array, Label
from bayesbandits.policies.base import chance_of_best

_INTERVAL = (0.05, 0.95)


def arm_table(
    labels: Sequence[Label], pulls: Array, scores: Array, weights: Array, sign: int
) -> pd.DataFrame:
    rewards = sign * scores
    mean = weights @ rewards
    lower, upper = np.quantile(rewards, _INTERVAL, axis=0, weights=weights, method="inverted_cdf")
    columns = {
        "pulls": pulls,
        "mean": mean,
        "sd": np.sqrt(weights @ (rewards - mean) ** 2),
        "lower": lower,
        "upper": upper,
        "p_best": chance_of_best(scores, weights),
        "expected_loss": weights @ (scores.max(1, keepdims=True) - scores),
    }
    return pd.DataFrame(columns, index=arm_index(labels))


def sample_table(labels: Sequence[Label], pulls: Array, means: Array) -> pd.DataFrame:
    table = pd.DataFrame(
        {"pulls": pulls, "mean": np.where(pulls, means, np.nan)}, arm_index(labels)
    )
    return table.assign(
        **dict.fromkeys(["sd", "lower", "upper", "p_best", "expected_loss"], np.nan)
    )
