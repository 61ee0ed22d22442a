"""Chooses the fastest engine that is right for a model. docs/speed.md states the rule."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from bayesbandits.data.model import Model
from bayesbandits.errors import ModelError, Unsuitable, listing
from bayesbandits.inference.base import BaseEngine
from bayesbandits.inference.conjugate.engine import ConjugateEngine
from bayesbandits.inference.conjugate.enumeration import EnumerationEngine
from bayesbandits.inference.engine import Engine
from bayesbandits.inference.evidence import has_few_distinct_rows
from bayesbandits.inference.gaussian.collapsed import LONGEST_DENSE_PATH, CollapsedEngine
from bayesbandits.inference.gaussian.discounted import gaussian_engine
from bayesbandits.inference.gaussian.glm import GLMEngine
from bayesbandits.inference.gaussian.kalman.engine import KalmanEngine
from bayesbandits.inference.gaussian.linear import GaussianEngine
from bayesbandits.inference.gaussian.tabular import TabularEngine
from bayesbandits.inference.ladder import Ladder
from bayesbandits.inference.particles.engine import ImportanceEngine, SMCEngine
from bayesbandits.inference.refit.advi import ADVIEngine
from bayesbandits.inference.refit.base import DRAWS
from bayesbandits.inference.refit.bootstrap import BootstrapEngine
from bayesbandits.inference.refit.laplace import LaplaceEngine
from bayesbandits.inference.refit.likelihood_fit import LikelihoodFit
from bayesbandits.inference.refit.own import OwnEngine
from bayesbandits.inference.settings import ADVI, NUTS, SMC, Bootstrap, Laplace
from bayesbandits.inference.units.engine import with_learned_units
from bayesbandits.model.closed_forms.chain import ChainForm
from bayesbandits.model.closed_forms.network import NetworkForm
from bayesbandits.model.program import Program
from bayesbandits.model.time_dims import has_time
from bayesbandits.threads import globals_lock

type Build = Callable[[Program, np.random.Generator], BaseEngine]

_MANY_FOR_GROUPED_ROWS, _MANY_FOR_UNGROUPED_ROWS = 8, 20
_MOST_FOR_SMC = 250
_MOST_FOR_NUTS = 20_000
_HIDDEN_IN_A_NETWORK = 16


def _laplace(program: Program, rng: np.random.Generator, settings: Laplace) -> BaseEngine:
    try:
        return GLMEngine(program, rng, settings)
    except Unsuitable:
        return LaplaceEngine(program, rng, settings)


def _nuts(program: Program, rng: np.random.Generator, settings: NUTS) -> BaseEngine:
    with globals_lock:
        from bayesbandits.inference.refit.nuts import NUTSEngine  # imports nutpie and ArviZ

    return NUTSEngine(program, rng, settings)


def _exact_gaussian(program: Program, rng: np.random.Generator) -> BaseEngine:
    if has_time(program.graph) and program.theta_size > LONGEST_DENSE_PATH:
        try:
            program.derive(ChainForm)
        except Unsuitable:
            return GaussianEngine(program, rng)
        raise Unsuitable("a long path is quicker with a banded precision")
    return GaussianEngine(program, rng)


def _mostly_gaussian(program: Program, rng: np.random.Generator) -> BaseEngine:
    if has_time(program.graph):
        return CollapsedEngine(program, rng)
    if program.space.size < _MANY_FOR_GROUPED_ROWS and has_few_distinct_rows(program):
        raise Unsuitable("the model is small enough for smc")
    is_normal = all(outcome.family == "Normal" for outcome in program.graph.outcomes.values())
    if program.arms.region and program.space.size <= 2 and not is_normal:  # such as a demand curve
        raise Unsuitable("two parameters are quicker to sample")
    return CollapsedEngine(program, rng)


def _large_glm(program: Program, rng: np.random.Generator) -> BaseEngine:
    ungrouped = not has_few_distinct_rows(program)
    if program.space.size < (_MANY_FOR_UNGROUPED_ROWS if ungrouped else _MOST_FOR_SMC + 1):
        raise Unsuitable("the model is small enough for smc")
    return GLMEngine(program, rng, Laplace())


def _small_smooth(program: Program, rng: np.random.Generator) -> BaseEngine:
    if has_few_distinct_rows(program):
        raise Unsuitable("the rows merge into few, which smc reads quickly")
    return ImportanceEngine(program, rng)


def _large_network(program: Program, rng: np.random.Generator) -> BaseEngine:
    if program.space.size <= _MOST_FOR_SMC:
        raise Unsuitable(f"it is for networks of over {_MOST_FOR_SMC} weights")
    if program.derive(NetworkForm).hidden_weights < _HIDDEN_IN_A_NETWORK:
        raise Unsuitable("too few of a row's weights are in hidden layers")
    return KalmanEngine(program, rng)


def _large_smooth(program: Program, rng: np.random.Generator) -> BaseEngine:
    if program.space.size <= _MOST_FOR_SMC:
        raise Unsuitable("the model is small enough for smc")
    if program.space.size > _MOST_FOR_NUTS:
        raise ModelError(
            f"the model has {program.space.size:,} parameters, and is not conjugate or a GLM. "
            f"Past {_MOST_FOR_NUTS:,}, no engine is chosen for you: simplify it, or ask for "
            'inference="nuts" or "bootstrap" and expect slow refits.'
        )
    return _nuts(program, rng, _DEFAULTS["nuts"])


def _small_smc(program: Program, rng: np.random.Generator) -> BaseEngine:
    if program.space.size > _MOST_FOR_SMC:
        raise Unsuitable("the model is too large for smc")
    return SMCEngine(program, rng, SMC())


def _fallback_nuts(program: Program, rng: np.random.Generator, target_accept: float) -> BaseEngine:
    if program.space.size > _MOST_FOR_NUTS:
        raise Unsuitable("the model is too large for nuts")
    return _nuts(program, rng, NUTS(draws=DRAWS, target_accept=target_accept))


_WITHOUT_SETTINGS: dict[str, Build] = {
    "conjugate": ConjugateEngine,
    "gaussian": GaussianEngine,
    "enumeration": EnumerationEngine,
    "collapsed": CollapsedEngine,
    "importance": ImportanceEngine,
    "kalman": KalmanEngine,
}
_WITH_SETTINGS: dict[Any, Callable[..., BaseEngine]] = {
    SMC: SMCEngine,
    Laplace: _laplace,
    NUTS: _nuts,
    ADVI: ADVIEngine,
    Bootstrap: BootstrapEngine,
}
_DEFAULTS: dict[str, Any] = {kind.engine: kind() for kind in _WITH_SETTINGS}
_DEFAULTS["nuts"] = NUTS(draws=DRAWS)
_AUTO: list[tuple[str, Build, str]] = [
    ("conjugate", ConjugateEngine, "each row informs one element of a conjugate prior"),
    ("gaussian", _exact_gaussian, "the priors and outcomes are Normal, with affine means"),
    ("enumeration", EnumerationEngine, "the discrete parameters have few enough values to list"),
    ("collapsed", _mostly_gaussian, "the model is a GLM, given a few hyperparameters"),
    ("laplace", _large_glm, "the model is a GLM with many weights"),
    ("importance", _small_smooth, "the model is smooth, with few parameters"),
    ("kalman", _large_network, "the model is a network, and too large for smc"),
    ("nuts", _large_smooth, "the model is smooth, and too large for smc"),
]
_NUTS_RUNGS: list[Build] = [partial(_fallback_nuts, target_accept=rate) for rate in (0.9, 0.98)]
# The engines that check themselves, and those that take over in turn if the check fails.
_MORE_CAREFUL: dict[str, list[Build]] = {
    **{name: [_small_smc, *_NUTS_RUNGS] for name in ("collapsed", "laplace", "advi")},
    **dict.fromkeys(("importance", "smc"), _NUTS_RUNGS),
    "nuts": _NUTS_RUNGS[1:],
}
# These engines sample the model's own logp. If the user names one and it fails its check, it warns
# and is not replaced.
_SAMPLERS = ("importance", "smc", "nuts")


def choose_engine(
    program: Model, inference: Any, rng: np.random.Generator, discounts: bool = False
) -> BaseEngine:
    """Return the engine that `inference` selects for a model, with no rows learned yet.

    `discounts` says that the rows will lose weight every round.
    """
    names = ["auto", *_WITHOUT_SETTINGS, *_DEFAULTS]
    named = isinstance(inference, str) and inference in names
    if not named and not isinstance(inference, Engine) and type(inference) not in _WITH_SETTINGS:
        raise ValueError(
            f"inference must be one of {listing(names)} or an engine's settings, such as SMC(), "
            f"or an Engine of your own, not {inference!r}"
        )
    if not isinstance(program, Program):
        engine = _for_estimator(program, inference, rng)
        engine.why = "an estimator gives only point estimates"
        return engine
    with suppress(Unsuitable):
        return _for_table(program, inference, rng)
    # The gaussian engine is the conjugate one for a Normal whose variance or prior is learned.
    is_normal = any(outcome.family == "Normal" for outcome in program.graph.outcomes.values())
    standard = "gaussian" if is_normal and inference == "conjugate" else inference
    try:
        build = partial(_for_program, inference=standard, discounts=discounts)
        return with_learned_units(program, rng, build)
    except Unsuitable:
        return _for_program(program, rng, inference, discounts)


def _for_table(program: Program, inference: Any, rng: np.random.Generator) -> BaseEngine:
    engine = TabularEngine(program, rng)
    if inference not in ("auto", "gaussian"):
        raise ModelError(
            "only the gaussian engine learns the scales of tabular_model(). "
            'Use inference="auto" or "gaussian".'
        )
    engine.why = "the model is that of tabular_model()"
    return engine


def _for_program(
    program: Program, rng: np.random.Generator, inference: Any, discounts: bool
) -> BaseEngine:
    why = "it was asked for"
    if inference == "auto":
        engine, why = _automatic(program, rng)
    elif isinstance(inference, Engine):
        engine = OwnEngine(program, rng, inference)
    else:
        engine = _asked_for(program, inference, rng)
    if discounts and isinstance(engine, GaussianEngine):
        engine = gaussian_engine(engine._program, rng)
    engine.why = why
    return engine


def _asked_for(program: Program, inference: Any, rng: np.random.Generator) -> BaseEngine:
    name = inference if isinstance(inference, str) else inference.engine
    if name in _WITHOUT_SETTINGS:
        build = _WITHOUT_SETTINGS[name]
    else:
        settings = _DEFAULTS[name] if isinstance(inference, str) else inference
        build = partial(_WITH_SETTINGS[type(settings)], settings=settings)
    try:
        return _built(name, build, program, rng, climbs=name not in _SAMPLERS)
    except Unsuitable as reason:
        raise ModelError(
            f'the {name} engine does not apply, because {reason}. Use inference="auto" or "smc".'
        ) from None


def _built(
    name: str, build: Build, program: Program, rng: np.random.Generator, climbs: bool = True
) -> BaseEngine:
    if name not in _MORE_CAREFUL:
        return build(program, rng)
    return Ladder(program, rng, [build, *(_MORE_CAREFUL[name] if climbs else [])])


def _for_estimator(model: Any, inference: Any, rng: np.random.Generator) -> BaseEngine:
    from bayesbandits.inference.estimators.engine import EstimatorEngine  # imports scikit-learn

    settings = Bootstrap() if inference in ("auto", "bootstrap") else inference
    if not isinstance(settings, Bootstrap):
        raise ModelError(f'an estimator needs inference="bootstrap", not {inference!r}')
    return EstimatorEngine(model, rng, settings)


def _automatic(program: Program, rng: np.random.Generator) -> tuple[BaseEngine, str]:
    declined = []
    for name, build, why in _AUTO:
        try:
            return _built(name, build, program, rng), why
        except Unsuitable as reason:
            declined.append(f"\n    not {name}: {reason}")
    last = _built("smc", partial(SMCEngine, settings=SMC()), program, rng)
    return last, "no other engine fits" + "".join(declined)


def likelihood_fit(model: Any, rng: np.random.Generator) -> BaseEngine:
    if isinstance(model, Program):
        try:
            return with_learned_units(model, rng, LikelihoodFit)
        except Unsuitable:
            return LikelihoodFit(model, rng)
    from bayesbandits.inference.estimators.engine import EstimatorFit  # imports scikit-learn

    return EstimatorFit(model, rng)
