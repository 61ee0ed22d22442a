"""Models on plain arrays, read with `inputs=` and a reward function."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesbandits as bb

RNG = np.random.default_rng(0)
X, GROUP, WIDE = RNG.uniform(1, 2, 9), np.arange(9) % 3, RNG.normal(size=(9, 2))
Y, COUNTS, TRIALS = RNG.uniform(0.5, 1.5, 9), RNG.integers(3, size=9), RNG.integers(3, 9, size=9)
ARRAYS = {"x": X, "group": GROUP, "wide": WIDE, "trials": TRIALS}

# Each takes three weights and the arrays, which are plain or are pm.Data.
OUTCOMES = {
    "index": lambda w, a: pm.Normal("y", w[a["group"]] * a["x"], 1, observed=Y),
    "dot": lambda w, a: pm.Normal("y", pm.math.dot(a["wide"], w[:2]) * a["x"], 1, observed=Y),
    "transpose": lambda w, a: pm.Normal("y", w[:2] @ a["wide"].T + a["x"], 1, observed=Y),
    "column": lambda w, a: pm.Normal("y", w[0] * a["wide"][:, 1] + a["x"], 1, observed=Y),
    "new axis": lambda w, a: pm.Normal("y", pt.tanh(w * a["x"][:, None]).sum(1), 1, observed=Y),
    "einsum": lambda w, a: pm.Normal(
        "y", pt.einsum("ij,j->i", a["wide"], w[:2]) + a["x"], 1, observed=Y
    ),
    "trials": lambda w, a: pm.Binomial("y", a["trials"], logit_p=w[0] * a["x"], observed=COUNTS),
    "censored": lambda w, a: pm.Censored("y", pm.Normal.dist(w[0] * a["x"]), 0, 2, observed=Y),
    "truncated": lambda w, a: pm.Truncated(
        "y", pm.Poisson.dist(pt.exp(w[0] * a["x"])), upper=5, observed=COUNTS
    ),
    "mixture": lambda w, a: pm.ZeroInflatedPoisson(
        "y", 0.7, pt.exp(w[0] * a["x"]), observed=COUNTS
    ),
    "ordered": lambda w, a: pm.OrderedLogistic("y", w[0] * a["x"], [-1, 1], observed=COUNTS),
    "custom": lambda w, a: pm.CustomDist(
        "y", w[0] * a["x"], dist=lambda m, size: pm.Normal.dist(m, size=size).exp(), observed=Y
    ),
}


class Used(dict):
    """Notes the arrays that a model asks for."""

    def __missing__(self, name):
        return self.setdefault(name, ARRAYS[name])


@pytest.mark.parametrize("name", OUTCOMES)
def test_named_arrays_give_the_likelihood_that_pymc_gives_for_other_rows(name):
    with pm.Model() as plain:
        OUTCOMES[name](pm.Normal("w", shape=3, initval=np.ones(3)), used := Used())
    reward = (lambda v: v["w"][0] * v["x"]) if name == "custom" else None
    model = bb.RewardModel(plain, {"x": [1.0, 2.0]}, reward, inputs=used)
    assert set(model.rows) == {*used, "y"}
    assert not plain.data_vars
    theta, rows = np.array([0.3, -0.2, 0.5]), [7, 1, 4, 4]
    columns = {n: np.stack(column)[rows] for n, column in model.rows.items()}
    found = model._model.likelihoods["y"].by_row([theta[None]], columns, len(rows))[0]
    right = plain.compile_logp(plain["y"], sum=False, mode="FAST_COMPILE")({"w": theta})[0]
    assert found == pytest.approx(right[rows])


@pytest.fixture(scope="module")
def line():
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("mu", pm.Normal("slope") * X), 1, observed=Y)
    return model


def test_a_model_learns_its_own_rows_only_when_told_and_says_so(line):
    model = bb.RewardModel(line, {"x": [1, 3]}, inputs={"x": pd.Series(X), "sales": Y})
    bandit = bb.Bandit(model, seed=0)
    assert "9 of the 9 outcomes" in repr(bandit)
    bandit.learn(model.rows[:4])
    assert "5 of the 9 outcomes" in repr(bandit)
    bandit.learn({"x": X[4:], "sales": Y[4:]})
    assert "not learned" not in repr(bandit)
    slope = X @ Y / (1 + X @ X)
    assert bandit.summary()["mean"].tolist() == pytest.approx([slope, 3 * slope], abs=0.01)
    assert "not learned" not in repr(bb.Bandit(bb.bernoulli_model(2)))


@pytest.mark.parametrize("mean", ["mu", "y"])
def test_a_reward_function_reads_variables_outcomes_and_arrays_of_its_own(line, mean):
    model = bb.RewardModel(
        line,
        {"x": [1, 3], "cost": [0.5, 1]},
        lambda v: v["x"] * v[mean] - v["cost"],
        inputs={"x": X, "cost": np.zeros(9)},
    )
    (bandit := bb.Bandit(model, seed=0)).learn(model.rows)
    slope = X @ Y / (1 + X @ X)
    assert bandit.summary()["mean"].tolist() == pytest.approx([slope - 0.5, 9 * slope - 1], 0.01)
    assert set(line.named_vars) == {"slope", "mu", "y"}


def test_outcomes_of_unequal_lengths_are_stacked():
    with pm.Model() as both:
        slope = pm.Normal("slope")
        pm.Normal("y", slope * X, 1, observed=Y)
        pm.Normal("z", slope * WIDE[:4, 0], 1, observed=Y[:4])
    inputs = {"x": X, "u": WIDE[:4, 0]}
    model = bb.RewardModel(both, {"x": [0, 1]}, lambda v: v["y"], inputs=inputs)
    (bandit := bb.Bandit(model, seed=0)).learn(model.rows)
    x, y = np.r_[X, WIDE[:4, 0]], np.r_[Y, Y[:4]]
    assert bandit.summary().loc[1, "mean"] == pytest.approx(x @ y / (1 + x @ x), abs=0.01)


@pytest.mark.parametrize(
    ("inputs", "reward", "message"),
    [
        ({"x": np.log(X)}, None, "no array with the values of 'x'"),
        ({"x": X, "z": X.copy()}, None, "cannot be told apart"),
        ({"slope": X}, None, "already a variable"),
        ({"x": list("abcdefghi")}, None, "must be the numbers"),
        ({"x": X[:1]}, None, "two rows or more"),
        ([X], None, "must be a dict"),
        ({"x": X}, lambda v: v["p"], "asks for 'p'"),
        ({"x": X}, lambda v: max(v["mu"], 0), "pm.math"),
        ({"x": X}, lambda v: 1.0, "must return an expression"),
        ({"x": X}, lambda v: v["y"] ** 2, "not linear in the outcome 'y'"),
    ],
)
def test_bad_inputs_and_rewards_are_refused(line, inputs, reward, message):
    with pytest.raises(ValueError, match=message):
        bb.RewardModel(line, {"x": [1, 2]}, reward, inputs=inputs)
