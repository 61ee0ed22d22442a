"""Recognises a builder's model that has "auto" settings, and writes it in standard units.

In *standard units* the priors are fixed, and the data are rescaled to suit them.

In standard form every such model reads a context "x". Scaling x is the same as scaling the prior of
the weights on it, so one model with fixed priors serves for any units.

A *builder* is a function such as `gaussian_model`. Its "auto" settings are learned from the rows.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pymc as pm

from bayesbandits.data.model import ARM, OUTCOME
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError, Unsuitable, listing
from bayesbandits.model.closed_forms.exactness import confirm, probe_draws
from bayesbandits.model.expressions import lift_shapes, without_checks
from bayesbandits.model.open_dims import Naming
from bayesbandits.model.program import Program
from bayesbandits.model.pymc_model import PyMCModel
from bayesbandits.model.reading.probe import PROBE_ROWS

# The outcome's family and the parameters, for each builder.
_LAYOUTS = {
    ("Normal", ("mu",)),
    ("Normal", ("variance", "mu")),
    ("Normal", ("weights",)),
    ("Normal", ("variance", "weights")),
    ("Bernoulli", ("weights",)),
    ("Poisson", ("rate",)),
}


@dataclass(frozen=True)
class StandardForm:
    """A builder's model in standard units, with the settings that it was built with.

    `program` has the same parameters as the user's model, and its Normal priors are centred on 0.
    """

    program: Program
    family: str
    learned: frozenset[str]
    has_features: bool  # if not, x is one number that the units supply
    prior_means: Array  # by arm
    prior_scales: Array  # by arm and feature: the prior's sds or, for counts, its shapes
    noise_sd: float | None  # None if the variance is a parameter
    is_plain: bool  # whether the arms and the reward are still those of the builder

    @property
    def holds_prior_sd(self) -> bool:
        """Whether the user fixed the prior sd, so that the learned variance must not scale it."""
        return "noise_sd" in self.learned and "prior_sd" not in self.learned


def standard_form(program: Program) -> StandardForm:
    """Return the standard form of a builder's model, or raise `Unsuitable` if nothing is "auto".

    Raise `ModelError` if the model was changed after it was built, as its priors are only
    placeholders.
    """
    if not program.learned_settings:
        raise Unsuitable("no setting is left to be learned")
    try:
        return _form(program)
    except Unsuitable:
        if "scales" in program.learned_settings:
            raise ModelError(
                "the scales of tabular_model() are learned only by the gaussian engine, and only "
                "while its parameters and its outcome are unchanged. Use it as it is, with a "
                "policy that reads the posterior, or write a model with priors of your own."
            ) from None
        raise ModelError(
            f"the builder's model has been changed, so {listing(program.learned_settings)} can no "
            "longer be learned from the rows. Give the builder a value for each."
        ) from None


def _form(program: Program) -> StandardForm:
    graph = program.graph
    names = tuple(parameter.name for parameter in graph.parameters)
    has_lost_noise = "noise_sd" in program.learned_settings and "variance" not in names
    if has_lost_noise or graph.potentials or list(graph.outcomes) != [OUTCOME]:
        raise Unsuitable("the builder's model has been changed")
    outcome, weights = graph.outcomes[OUTCOME], graph.parameters[-1]
    has_features = weights.name == "weights"
    reads = {ARM, "x"} if has_features else {ARM}
    if (outcome.family, names) not in _LAYOUTS or {*program.schema.outcome_reads[OUTCOME]} != reads:
        raise Unsuitable("the builder's model has been changed")
    ones = [np.ones(parameter.shape) for parameter in graph.parameters]
    priors = program.kernel(without_checks(lift_shapes(weights.params))).one(ones, program.probe, 1)
    first, sds = (np.broadcast_to(values, weights.shape).astype(float) for values in priors)
    noise_sd = None
    if outcome.family == "Normal" and "variance" not in names:
        noise_sd = float(program.likelihoods[OUTCOME].params.one(ones, program.probe, 1)[1].flat[0])
    arms = len(first)
    is_counts = outcome.family == "Poisson"
    fixed = first if is_counts else sds
    standard = _standard(outcome.family, names, weights.shape, fixed.tobytes(), noise_sd)
    _confirm(program, standard)
    indices = program.arms.columns.get(ARM)
    return StandardForm(
        standard,
        outcome.family,
        frozenset(program.learned_settings),
        has_features,
        np.zeros(arms) if has_features or is_counts else first,
        fixed.reshape(arms, -1),
        noise_sd,
        graph.reward_name is None
        and len(program.arms.columns) == 1
        and np.array_equal(indices, np.arange(arms)),  # type: ignore[arg-type]
    )


@lru_cache(maxsize=8)
def _standard(
    family: str, names: tuple[str, ...], shape: tuple[int, ...], fixed: bytes, noise_sd: float
) -> Program:
    """Build and read the PyMC model in standard units.

    `fixed` holds the `prior_scales`, as bytes so that the call can be cached.

    A `noise_sd` of 0 means that the noise variance is a parameter.
    """
    prior = np.frombuffer(fixed).reshape(shape)
    with pm.Model(model=None) as model:
        arm = pm.Data(ARM, np.array([0]))
        x = pm.Data("x", np.ones((1, shape[1] if len(shape) > 1 else 1)))
        if family == "Poisson":
            rate = pm.Deterministic("mean", pm.Gamma("rate", prior, 1)[arm])
            pm.Poisson(OUTCOME, rate * x[:, 0], observed=[0])
        else:
            unit = pm.math.sqrt(pm.InverseGamma("variance", 2, 1)) if "variance" in names else 1
            weights = pm.Normal(names[-1], 0, unit * prior)[arm]
            predictor = (weights * x).sum(-1) if len(shape) > 1 else weights * x[:, 0]
            if family == "Normal":
                pm.Normal(OUTCOME, predictor, noise_sd or unit, observed=[0.0])
            else:
                pm.Bernoulli(OUTCOME, logit_p=predictor, observed=[0])
    reward = "mean" if family == "Poisson" else None
    return PyMCModel.read(model, reward, {ARM: np.arange(shape[0])}, [], Naming())


def _confirm(program: Program, standard: Program) -> None:
    """Raise `Unsuitable` unless the user's model and the standard one have the same likelihood."""
    columns = {"x": np.ones((PROBE_ROWS, 1))} | program.probe
    likelihood, claims = standard.likelihoods[OUTCOME], []
    for draw, _ in probe_draws(program, program.graph):
        # Many features would add up to log odds so far out that the logp is rounding noise.
        theta = [*draw[:-1], draw[-1] / columns["x"].shape[1]]
        batch = [np.asarray(values)[None] for values in theta]
        claims.append((theta, likelihood.by_row(batch, columns, PROBE_ROWS)[0]))
    confirm(program, program.graph, OUTCOME, claims)
