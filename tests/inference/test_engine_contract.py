"""What every engine must do, held against exact posteriors."""

import copy
from functools import cache

import cloudpickle
import numpy as np
import pytest

import bayesbandits as bb
from bayesbandits.inference.base import EXACT
from tests.problems import PROBLEMS, beta_bernoulli, normal_normal
from tests.support import assert_moments, documented, draws_of, feed, live_moments

GAUSSIAN = cache(normal_normal)
PAIRS = [
    pytest.param(cache(problem), engine, id=f"{problem.__name__}-{engine}")
    for problem, engines in PROBLEMS.items()
    for engine in [*engines, "smc"]
]
# A Gaussian posterior is one that these approximations should get exactly.
REFITTED = {
    "laplace": "laplace",
    "advi": bb.ADVI(refit_every=45),
    "nuts": bb.NUTS(refit_every=45),
    "the-manual's-own": documented("engines.md", "Metropolis")(),
}
PAIRS += [
    pytest.param(GAUSSIAN, engine, id=name, marks=[pytest.mark.slow] * (name == "nuts"))
    for name, engine in REFITTED.items()
]
# A bootstrap takes its spread from the outcomes, so it needs many, with the model's own spread.
MANY, BOOTSTRAP = (
    cache(lambda: normal_normal(240, True)),
    bb.Bootstrap(refit_every=240, replicates=3000),
)
PAIRS += [pytest.param(MANY, BOOTSTRAP, id="bootstrap", marks=pytest.mark.slow)]
one_of_each = pytest.mark.sweep(
    "beta_bernoulli-*", "normal_inverse_gamma-*", "hidden_type-*", "linear*-kalman", "laplace"
)


def assert_exact(bandit, truth):
    for name, (mean, sd) in truth.items():
        assert_moments(draws_of(bandit, name), mean, sd)
        # The live particles are renewed well before their effective size is 400.
        live_mean, live_sd = live_moments(bandit, name)
        np.testing.assert_array_less(np.abs(live_mean - mean) / sd, 4.5 / np.sqrt(400))
        np.testing.assert_array_less(np.abs(live_sd / sd - 1), 4.5 / np.sqrt(400))


@pytest.mark.parametrize("problem", PROBLEMS)
def test_auto_takes_the_fastest_engine(problem):
    assert bb.Bandit(problem().model).engine.name == PROBLEMS[problem][0]


@pytest.mark.sweep(
    "*-conjugate-rows",
    "*-gaussian-batch",
    "*-enumeration-batch",
    "beta_bernoulli-*",
    "normal_inverse_gamma-*-rows",
    "hidden_type-*-rows",
    "linear_per_arm-*-sorted",
    "laplace-rows",
    "advi-batch",
    "the-manual*-batch",
)
@pytest.mark.parametrize("how", ["rows", "batch", "sorted"])
@pytest.mark.parametrize(("problem", "engine"), PAIRS)
def test_posterior_is_exact(problem, engine, how):
    bandit = bb.Bandit(problem().model, inference=engine, seed=1)
    assert_exact(feed(bandit, problem().table, how), problem().truth)


@one_of_each
@pytest.mark.parametrize(("problem", "engine"), PAIRS)
def test_single_draws_follow_the_posterior(problem, engine):
    bandit = bb.Bandit(problem().model, inference=engine, seed=2)
    feed(bandit, problem().table, "rows")
    names = [parameter.name for parameter in bandit._loop.problem.model.graph.parameters]
    draws = zip(*(bandit.engine.draw() for _ in range(2000)), strict=True)
    draws = dict(zip(names, draws, strict=True))
    for name, truth in problem().truth.items():
        assert_moments(
            np.array(draws[name]), *truth, 2000 if bandit.engine.assurance == EXACT else 350
        )


@one_of_each
@pytest.mark.parametrize(("problem", "engine"), PAIRS)
def test_weighted_history_rebuilds_the_posterior(problem, engine):
    source = feed(bb.Bandit(problem().model, seed=3), problem().table, "rows")
    rebuilt = bb.Bandit(problem().model, inference=engine, seed=3)
    engines = rebuilt._loop.updater.agent.engines
    for share in (0.25, 0.75):
        batches = source._loop.history.rows().batches(source._loop.problem.model.schema)
        shares = [type(b)(b.outcome, b.columns, share * b.weights) for b in batches]
        engines["posterior"] = engines["posterior"].fit(shares)
    assert_exact(rebuilt, problem().truth)


@one_of_each
@pytest.mark.parametrize(("problem", "engine"), PAIRS)
def test_copies_carry_on_alike(problem, engine):
    table = problem().table
    bandit = feed(bb.Bandit(problem().model, inference=engine, seed=4), table, "rows")
    copies = [bandit, copy.deepcopy(bandit), cloudpickle.loads(cloudpickle.dumps(bandit))]
    outputs = [feed(each, table, "batch").engine.draw() for each in copies]
    for other in outputs[1:]:
        for ours, theirs in zip(outputs[0], other, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("engine", ["conjugate", "smc"])
def test_the_contract_catches_a_planted_error(engine):
    problem = beta_bernoulli()
    bandit = bb.Bandit(problem.model, inference=engine, seed=1)
    bandit.learn(problem.table)
    bandit.learn({name: column[:8] for name, column in problem.table.items()})
    with pytest.raises(AssertionError):
        assert_exact(bandit, problem.truth)
