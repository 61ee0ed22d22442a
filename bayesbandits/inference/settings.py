"""Engines' settings, to pass as a bandit's `inference`."""

from dataclasses import dataclass
from typing import ClassVar

from bayesbandits.errors import require_count, require_range, require_size


@dataclass(frozen=True, kw_only=True)
class SMC:
    """Settings for the particle engine.

    Parameters
    ----------
    particles : int, optional
        The total over four independent populations, rounded up to a multiple of 8; at least 64.
        The default is 16 for each parameter, from 2,048 to 4,096.

    Notes
    -----
    A surprising row or a large batch is tempered in. If the posterior mean moves by five earlier
    sds, or a row rules out every particle, the sampler starts again from the prior, which can bring
    back a mode that had died. If the prior is too vague to start from, it starts from a narrower
    distribution, which is then tempered out.

    The work goes to the move that best mixes the slowest coordinate: draws from a proposal or a
    mixture of them; differential evolution, which also jumps between modes; Hamiltonian Monte
    Carlo, in coordinates that remove a hierarchy's funnel; or changes of discrete coordinates.
    With up to 40 continuous parameters, a quarter as many lightly weighted draws fill the tails.

    Between moves, the likelihoods at each arm are kept, so a repeated row costs little. A Normal or
    LogNormal outcome needs only two rows for each setting of the inputs.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.Bandit(bb.bernoulli_model(2), inference=bb.SMC(particles=4000)).engine.name
    'smc'
    """

    engine: ClassVar[str] = "smc"
    particles: int | None = None

    def __post_init__(self) -> None:
        if self.particles is not None:
            require_size("particles", self.particles, least=64)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    refit_every: int = 1
    refit_growth: float = 0.1

    def __post_init__(self) -> None:
        require_count("refit_every", self.refit_every)
        require_range("refit_growth", self.refit_growth, 0)

    def due(self, seen: float, fitted: float) -> bool:
        return seen >= self._next_refit(fitted)

    def _next_refit(self, fitted: float) -> float:
        """Return the number of rows at which the refit after one of `fitted` rows is due."""
        return fitted + max(self.refit_every, self.refit_growth * fitted) - 1e-9


@dataclass(frozen=True, kw_only=True)
class Laplace(Schedule):
    """Settings for the Gaussian approximation.

    Parameters
    ----------
    refit_every, refit_growth : int and float, default 1 and 0.5
        Refit once the outcomes since the last fit number at least `refit_every`, and at least
        `refit_growth` times those in that fit. Every row reaches the decisions in between, and a
        refit comes sooner if they need it.

    Notes
    -----
    For a GLM (Gaussian priors, and a log-concave likelihood of one affine predictor), expectation
    propagation refines the Gaussian, because with few rows the mode of logistic weights is far from
    their mean. Between refits each row takes one moment-matching step. If the Gaussian fails its
    check, Markov moves on the exact posterior correct it.

    Any other smooth model, of up to 2,000 parameters, gets the plain approximation on PyMC's
    transformed scale, corrected by importance weights. A prior with a degenerate mode, as in a
    centred hierarchy, is refused. If the weights are too uneven, or the posterior has a second mode
    or none, `smc` or `nuts` takes over until the approximation passes again.

    The posterior's `attrs` hold the plain Gaussian's `pareto_k` and `importance_efficiency`, for
    the worst block. k describes only the tail of the importance weights, so it can be high for a
    fit that is nearly exact. The efficiency is then near 1.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> settings = bb.Laplace(refit_every=100, refit_growth=0)
    >>> bb.Bandit(bb.logistic_model(2, n_features=3), inference=settings).engine.name
    'laplace'
    """

    engine: ClassVar[str] = "laplace"
    refit_growth: float = 0.5


@dataclass(frozen=True, kw_only=True)
class NUTS(Schedule):
    """Settings for refits with nutpie's No-U-Turn sampler, in four chains.

    Parameters
    ----------
    refit_every, refit_growth : int and float, default 1 and 0.1
        As in `Laplace`.
    draws : int, default 1000
        The total that each refit keeps for decisions. `inference="nuts"` and `"auto"` keep 4,000.
    tune : int, default 400
        Tuning steps for each chain.
    target_accept : float, default 0.9
        Raise it if the sampler diverges.

    Notes
    -----
    It needs continuous parameters and a gradient. The model is compiled at the first refit, which
    takes seconds. Later refits only swap the data.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.Bandit(bb.bernoulli_model(2), inference=bb.NUTS(refit_every=50)).engine.name
    'nuts'
    """

    engine: ClassVar[str] = "nuts"
    draws: int = 1000
    tune: int = 400
    target_accept: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("draws", self.draws, least=16)
        require_size("tune", self.tune, least=10)
        require_range("target_accept", self.target_accept, 0.1, 0.9999)


@dataclass(frozen=True, kw_only=True)
class ADVI(Schedule):
    """Settings for refits by Gaussian variational inference.

    Parameters
    ----------
    refit_every, refit_growth : int and float, default 1 and 0.1
        As in `Laplace`.

    Notes
    -----
    It fits a full-rank Gaussian on fixed draws, for up to 2,000 continuous parameters, and is
    checked as `Laplace` is.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.Bandit(bb.bernoulli_model(2), inference=bb.ADVI(refit_every=50)).engine.name
    'advi'
    """

    engine: ClassVar[str] = "advi"


@dataclass(frozen=True, kw_only=True)
class Bootstrap(Schedule):
    """Settings for point estimates refitted on randomly weighted data.

    Parameters
    ----------
    refit_every, refit_growth : int and float, default 1 and 0.1
        As in `Laplace`.
    replicates : int, optional
        The number of fits that decisions choose among, rounded up to a multiple of four. The
        default is 256 for a PyMC model and 16 for a scikit-learn estimator.

    Notes
    -----
    Each replicate is a point estimate on exponentially weighted rows. A plain bootstrap can starve
    the best arm for ever: if its first outcomes are all bad, so is every resample. So for a PyMC
    model, each replicate is pulled toward its own draw from the prior, and up to 16 rare rows get
    an outcome simulated from the fit. With no data the replicates are the prior, and with much they
    approach the posterior.

    An estimator's schedule counts each arm's rows separately, so that a rare arm is not kept
    waiting. Each arm gets one made-up row for each extreme outcome, at a context seen
    before. An estimator with `partial_fit` takes only the new rows, unless they add over 50%.
    Such an estimator, and any without `sample_weight`, gets repeated rows in place of weights.
    An estimator's posterior holds only `expected_reward`, with one draw for each replicate.

    Examples
    --------
    >>> import bayesbandits as bb
    >>> bb.Bandit(bb.bernoulli_model(2), inference=bb.Bootstrap(replicates=200)).engine.name
    'bootstrap'
    """

    engine: ClassVar[str] = "bootstrap"
    replicates: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replicates is not None:
            require_size("replicates", self.replicates)

    def count(self, default: int) -> int:
        return -(-(self.replicates or default) // 4) * 4
