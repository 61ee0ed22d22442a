"""Random models have PyMC's own density, gradient and reward. RANDOM_MODELS=500 tries more."""

import logging
import os
import subprocess
import sys

import numpy as np
import pytensor
import pytest
from pytensor.compile.mode import Mode

import bayesbandits as bb
from bayesbandits.data.batch import Batch
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.model.kernels import checked, numpy_ops
from tests.model.random_models import TABLES, RandomModel

PARTICLES = 700  # enough for the forms that serve only large arrays


def compare_with_pymc(random):
    rows, (_, arm, y, *_) = random.rows, random.names
    n, rng = len(rows[y]), np.random.default_rng(0)
    program = bb.RewardModel(random.build(2), {arm: [0, 1, 2]}, "value")._model
    space, columns = program.space, program.likelihoods[y].dtypes
    columns = {name: rows[name].astype(dtype) for name, dtype in columns.items()}
    points = rng.normal(0, 0.6, (space.size, PARTICLES))
    points[space.discrete] = rng.integers(3, size=points[space.discrete].shape)
    target = Posterior(program, [Batch(y, columns, np.ones(n))])
    density, gradient = target.evaluate(points).base, target.gradient(points)
    theta = space.theta(points)
    rewards = program.rewards(theta, columns, n)

    model = random.build(n)
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE", on_opt_error="ignore"):
        outputs = [model.logp(), model.dlogp(), *model.replace_rvs_by_values([model["value"]])]
        as_written = Mode("py", optimizer=None)  # rewriting would take longer than all the rest
        truth = pytensor.function(model.value_vars, outputs, as_written, on_unused_input="ignore")
        names = [model.rvs_to_values[model[p.name]].name for p in program.graph.parameters]
        single = any(v.dtype == "float32" for v in [*model.value_vars, *rows.values()])
        close = {"rtol": 2e-4 if single else 2e-6, "atol": 2e-5 if single else 1e-7}
        for i in (1, 200, PARTICLES - 2):  # not those that the library's own check looks at
            point = {name: piece[i] for name, piece in zip(names, space.split(points), strict=True)}
            logp, slopes, value = truth(**point)
            assert np.isfinite(logp), random
            (alone,) = program.reward.one([values[i] for values in theta], columns, n)
            for what, ours, theirs in [
                ("density", density[i], logp),
                ("gradient", gradient[~space.discrete, i], slopes),
                ("rewards", rewards[i], value),
                ("one θ's rewards", alone, value),
            ]:
                np.testing.assert_allclose(ours, theirs, **close, err_msg=f"{what} of {random}")


def fallbacks(caplog):
    return [record for record in caplog.records if "does not match PyTensor" in record.message]


SEEDS = range(int(os.environ.get("RANDOM_MODELS", len(TABLES))))  # enough to use every part


@pytest.mark.sweep("0")
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 3)) for seed in SEEDS]
)
def test_a_random_model_is_read_as_pymc_reads_it(seed, caplog):
    caplog.set_level(logging.DEBUG, "bayesbandits")
    compare_with_pymc(random := RandomModel(seed))
    # A fallback is right but slow, and would hide a fault in the generated code from this test.
    assert not fallbacks(caplog), random


@pytest.mark.slow
def test_the_parts_that_were_once_misread():
    random = RandomModel(
        0,
        prior="float32",
        tables=["ifelse", "median", "add once"],
        lookup="mixed ranks",
        outcome="truncated below",
        names=["x", "arm", "y", "half", "single", "1|g"],
    )
    compare_with_pymc(random)


@pytest.fixture
def repeats_lose_their_gradient(monkeypatch):
    """Plant a classic error: the gradient of w[index] counts a repeated index once."""
    right = numpy_ops.scatter
    monkeypatch.setattr(
        numpy_ops,
        "scatter",
        lambda pattern, mode, *arrays: right(pattern, mode.replace("add", "once"), *arrays),
    )
    return RandomModel(0, prior="normal", tables=["repeat"], lookup="element", outcome="normal")


def test_the_comparison_fails_on_a_planted_gradient(repeats_lose_their_gradient, monkeypatch):
    monkeypatch.setattr(checked.Truth, "allows", lambda *_: True)
    with pytest.raises(AssertionError, match="gradient of"):
        compare_with_pymc(repeats_lose_their_gradient)


def test_the_library_catches_a_planted_gradient(repeats_lose_their_gradient, caplog):
    caplog.set_level(logging.INFO, "bayesbandits")
    compare_with_pymc(repeats_lose_their_gradient)
    assert fallbacks(caplog)


def test_a_function_that_has_passed_is_called_directly():
    program = bb.RewardModel(bb.bernoulli_model(2), {"arm_index": [0, 1]})._model
    kernel = program.kernel([2 * program.graph.reward])
    for form, theta in [("one", [0.2, 0.3]), ("row", [0.2, 0.3]), ("batch", [[0.2, 0.3]])]:
        assert isinstance(getattr(kernel, form), checked.Checked)
        (found,) = getattr(kernel, form)([np.array(theta)], {"arm_index": np.array([1])}, 1)
        assert found.item() == 0.6
        assert not isinstance(getattr(kernel, form), checked.Checked)


@pytest.mark.slow
def test_the_check_runs_no_c_compiler():
    """PyTensor's VM would build itself on import, and so triple the time to a first decision."""
    code = """
import sys, bayesbandits as bb
bb.Bandit(bb.logistic_model(2, 2), seed=0).select({"x": [1, 2]})
assert "pytensor.link.c.lazylinker_c" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
