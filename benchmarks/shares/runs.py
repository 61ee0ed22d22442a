"""One run of the study: a model, a feed and a bandit's seed."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from time import process_time

import numpy as np

import bayesbandits as bb
from benchmarks.shares.cases import Case
from benchmarks.shares.feeds import FEEDS
from benchmarks.shares.truth import Truth, truth_of

LIMIT = 0.05
DECISIONS = 7000  # a share's standard error is then at most 0.006


@dataclass(frozen=True)
class Result:
    shares: np.ndarray
    truth: Truth
    engine: str
    warnings: list[str]
    seconds: float  # of CPU, for the library alone
    truth_seconds: float

    @property
    def gaps(self) -> np.ndarray:
        return abs(self.shares - self.truth.chances)

    @property
    def gap(self) -> float:
        return float(self.gaps.max())

    def __str__(self) -> str:
        arm = self.gaps.argmax()
        text = f"gap {self.gap:.3f} {'OVER' if self.gap > LIMIT else 'ok  '}"
        text += f" arm {arm:2} gets {self.shares[arm]:.3f} for {self.truth.chances[arm]:.3f};"
        text += f" {self.engine} {self.seconds:.1f} s;"
        text += f" truth {self.truth_seconds:.1f} s, {self.truth}"
        return text + "".join(f"; WARNED {message}" for message in self.warnings)


# A model's runs are consecutive, and share its `RewardModel`.
@lru_cache(maxsize=1)
def _case(name: str) -> Case:
    return Case(name)


def run(name: str, feed: str, seed: int) -> Result:
    """Feed a new bandit, count its decisions, and hold them against the truth for its rows."""
    case, start = _case(name), process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bandit = bb.Bandit(case.reward_model, seed=seed)
        rows = FEEDS[feed](bandit, case, seed)
        shares = _count_shares(bandit, case)
    messages = [f"{each.category.__name__}: {each.message}".splitlines()[0] for each in caught]
    counted = process_time()
    truth = truth_of(case, rows)
    return Result(
        shares=shares,
        truth=truth,
        engine=bandit.engine.name,
        warnings=list(dict.fromkeys(messages)),
        seconds=counted - start,
        truth_seconds=process_time() - counted,
    )


def _count_shares(bandit: bb.Bandit, case: Case) -> np.ndarray:
    pairs = zip(case.structure.context_names, case.context, strict=True)
    contexts = {name: np.full(DECISIONS, value) for name, value in pairs}
    decisions = bandit.select_many(contexts or DECISIONS)
    arms = [case.labels.index(decision.arm) for decision in decisions]
    return np.bincount(arms, minlength=len(case.labels)) / DECISIONS
