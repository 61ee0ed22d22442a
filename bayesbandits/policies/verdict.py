"""What `Bandit.verdict` returns."""

from dataclasses import dataclass

from bayesbandits.data.types import Label


@dataclass(frozen=True)
class Verdict:
    """Which arm looks best, and whether to stop the experiment. Its truth value is `stop`.

    Attributes
    ----------
    arm : label
        The arm to keep. For duels, the winning item. None if no arm meets the constraints, or
        if `Stop(sd=)` is asked without a context that the reward needs.
    stop : bool
        Whether the stopping rule is met, or the constraints leave no arm to play.
    value, threshold : float or None
        The quantity that the stopping rule measures, and the threshold that it must pass.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bandit = bb.Bandit(["A", "B"], bb.UCB())
    >>> bandit.learn({"arm": ["A", "B"], "reward": [0, 1]})
    >>> bandit.verdict()
    Verdict(arm='B', stop=False, value=None, threshold=None)
    """

    arm: Label
    stop: bool = False
    value: float | None = None
    threshold: float | None = None

    def __bool__(self) -> bool:
        return self.stop
