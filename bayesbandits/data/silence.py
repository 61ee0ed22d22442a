"""Settings that say what it means when a decision gets no report."""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from bayesbandits.errors import as_seconds, require_count, require_positive


@dataclass(frozen=True, kw_only=True)
class Expiry:
    """Assume an outcome for a decision that gets no report in time. A late report replaces it.

    Until it expires, a decision with no report is censored data. For a yes-or-no outcome, the
    bandit learns how long reports take, and allows for the age of each such decision. For any other
    outcome, it learns only from the decisions before the first that is still pending.

    Parameters
    ----------
    outcome : number or dict
        The outcome to assume, as in `Bandit.update`. Values that a decision already has are kept.
    seconds : float or timedelta, optional
        How long a decision waits for its report.
    rounds : int, optional
        How many later rounds it waits. If both are given, the first limit to be reached applies.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(1), expiry=bb.Expiry(outcome=0, rounds=2))
    >>> first, *others = bandit.select_many(3)
    >>> bandit.history()["status"].tolist()
    ['expired', 'pending', 'pending']
    >>> bandit.update(first, 1)
    >>> bandit.history()["status"].tolist()
    ['observed', 'pending', 'pending']
    """

    outcome: Any
    seconds: Any = None
    rounds: int | None = None

    def __post_init__(self) -> None:
        if self.seconds is None and self.rounds is None:
            raise ValueError("Expiry needs seconds= or rounds=")
        if self.seconds is not None:
            object.__setattr__(self, "seconds", as_seconds("seconds", self.seconds))
        if self.rounds is not None:
            require_count("rounds", self.rounds)

    @property
    def _declares(self) -> bool:
        return False

    def _share(self, seconds: Any, rounds: Any) -> Any:
        """Return the fraction of the expiry that has passed at these ages, which may be arrays."""
        return np.fmax(seconds / (self.seconds or inf), rounds / (self.rounds or inf))


@dataclass(frozen=True, kw_only=True)
class Delay:
    """Say that only successes are reported, and late, as with conversions.

    The model needs one Bernoulli outcome. A decision with no report at age a has the likelihood 1 -
    p F(a), where F is the CDF of the wait (Chapelle, 2014). So it counts more against its arm as it
    grows older. By default each arm's F is learned, and its mean is `mean_wait` in the posterior.
    F starts out as probably exponential, and takes another shape if the waits call for one.

    Parameters
    ----------
    rounds, seconds : float, optional
        A rough guess of the mean wait, which may be off by a factor of about 7. Give one of the
        two. Your choice also sets the unit in which waits are counted. `seconds` may be a
        `timedelta`.
    time : str, optional
        The name of a variable of the model that describes the wait, in place of the default. An
        observed variable gives the wait's distribution, and any other gives its mean. Waits are
        then in rounds, unless `seconds` is given.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), delay=bb.Delay(rounds=20), seed=0)
    >>> decisions = bandit.select_many(100)
    >>> bandit.update(decisions[80], 1)
    >>> bandit.posterior().posterior["mean_wait"].dims
    ('chain', 'draw', 'arm')
    """

    rounds: float | None = None
    seconds: Any = None
    time: str | None = None

    def __post_init__(self) -> None:
        guesses = (self.rounds is not None) + (self.seconds is not None)
        if guesses > 1 or not (guesses or self.time):
            raise ValueError("Delay needs one of rounds= and seconds=")
        if self.rounds is not None:
            require_positive("rounds", self.rounds)
        if self.seconds is not None:
            object.__setattr__(self, "seconds", as_seconds("seconds", self.seconds))
        if not isinstance(self.time, str | None):
            raise ValueError(f"time must name a variable of the model, not {self.time!r}")

    @property
    def _declares(self) -> bool:
        """Whether the model itself describes the wait."""
        return self.time is not None
