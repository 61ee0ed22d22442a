"""Models from `pymc.dims` and `pymc_extras.marginalize`, and labels for each row."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesbandits as bb
from tests.support import assert_moments, draws_of, quadrature

ARM = np.array([0, 1, 1, 0, 1, 0])
X = np.array([1.0, 2.0, 1.0, 3.0, 2.0, 0.5])
Y = np.array([0.5, 2.5, 1.5, 9.0, 1.0, 0.2])
COORDS = {"ad": ["a", "b"], "row": range(6), "day": range(3)}


def marginalize(model, names):
    return pytest.importorskip("pymc_extras").marginalize(model, names)


def outliers(size):
    with pm.Model(coords=COORDS) as model:
        wild = pm.Bernoulli("wild", pm.Beta("share", 2, 8), **size)
        mean = pm.Normal("slope") * X + wild
        pm.Normal("y", mean, pt.switch(wild, 4.0, 0.5), observed=Y)
    return model


@pytest.mark.sweep("<lambda>0")
@pytest.mark.parametrize(
    "build",
    [
        lambda: outliers({"shape": 6}),
        lambda: marginalize(outliers({"shape": 6}), ["wild"]),
        lambda: marginalize(outliers({"dims": "row"}), ["wild"]),
    ],
)
def test_a_label_for_each_row_is_summed_out(build):
    def logp(slope, share):
        mean, w = slope[..., None] * X, share[..., None]
        rows = (1 - w) * stats.norm.pdf(Y, mean, 0.5) + w * stats.norm.pdf(Y, mean + 1, 4)
        return stats.norm.logpdf(slope) + stats.beta.logpdf(share, 2, 8) + np.log(rows).sum(-1)

    model = bb.RewardModel(build(), {"x": [1.0, 2.0]}, inputs={"x": X})
    bandit = bb.Bandit(model, seed=0)
    bandit.learn(model.rows)
    mean, sd = quadrature(logp, (-2, 4, 200), (0, 1, 50))
    assert_moments(np.c_[draws_of(bandit, "slope"), draws_of(bandit, "share")], mean, sd, ess=500)
    expected = mean[0] * np.array([1, 2]) + mean[1]
    assert bandit.summary()["mean"].tolist() == pytest.approx(expected, abs=0.05)
    world = bb.Environment.from_model(model, {"slope": 0.0, "share": 0.5})
    result = bb.simulate(world, {"": bb.Bandit(model)}, horizon=3, runs=1, progress=False)
    assert result.pulls.sum() == 3


def test_a_label_may_be_shared_by_two_outcomes():
    with pm.Model() as model:
        kind = pm.Categorical("kind", [0.5, 0.3, 0.2], shape=6)
        mean = pm.Normal("slope") * pm.Data("x", X)
        pm.Normal("y", mean * kind, 2, observed=Y)
        pm.Poisson("count", pt.constant([0.1, 1.0, 5.0])[kind], observed=ARM * 4)
        pm.Deterministic("mean", mean)

    def logp(slope):
        kind = np.arange(3)[:, None]
        rows = stats.norm.pdf(Y, slope[:, None, None] * X * kind, 2)
        rows *= stats.poisson.pmf(ARM * 4, np.array([0.1, 1, 5])[kind])
        return stats.norm.logpdf(slope) + np.log([0.5, 0.3, 0.2] @ rows).sum(-1)

    model = bb.RewardModel(marginalize(model, ["kind"]), {"x": [1.0, 2.0]}, "mean")
    bandit = bb.Bandit(model, seed=0)
    bandit.learn(model.rows)
    assert_moments(draws_of(bandit, "slope")[:, None], *quadrature(logp, (-4, 5, 400)), ess=500)


def test_marginalized_variables_that_all_rows_share_are_parameters_again():
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.5)
        size = pm.DiscreteUniform("size", 1, 3)
        pm.Normal("y", on * size * pm.Data("x", X) + pm.Normal("base", 0, 1e-4), 9, observed=Y)
    model = bb.RewardModel(marginalize(model, ["on", "size"]), {"x": [1.0]})
    bandit = bb.Bandit(model, seed=0)
    bandit.learn(model.rows)
    slopes = np.array([0, 0, 0, 1, 2, 3])
    chances = stats.norm.pdf(Y, slopes[:, None] * X, 9).prod(1)
    expected = np.average(slopes, weights=chances)
    assert bandit.summary()["mean"].item() == pytest.approx(expected, abs=0.07)
    assert "size" in bandit.posterior(100).posterior


@pytest.mark.parametrize("mixed", [pt.cumsum, lambda z: z[::-1], lambda z: z * z.sum()])
def test_labels_that_reach_other_rows_are_refused(mixed):
    with pm.Model() as model:
        pm.Normal(
            "y",
            pm.Normal("b") * pm.Data("x", X) + mixed(pm.Bernoulli("z", 0.5, shape=6)),
            observed=Y,
        )
    with pytest.raises(bb.ModelError, match="across the rows of 'z'"):
        bb.RewardModel(model, {"x": [1.0]})


def test_a_dims_model_is_as_exact_as_any():
    with pm.Model(coords=COORDS) as model:
        shown, x = pmd.Data("shown", ARM, dims="row"), pmd.Data("x", X, dims="row")
        mean = pmd.Normal("slope", dims="ad")[shown] * x
        pmd.Normal("y", mean, 1, observed=pmd.Data("seen", Y, dims="row"))
    bandit = bb.Bandit(bb.RewardModel(model, {"shown": ["a", "b"]}), seed=0)
    bandit.learn({"shown": ARM, "x": X, "seen": Y})
    assert bandit.engine.name == "gaussian"
    precision = 1 + np.bincount(ARM, X**2)
    assert_moments(draws_of(bandit, "slope"), np.bincount(ARM, X * Y) / precision, precision**-0.5)
    bandit.add_arms(["c"])
    assert bandit.summary({"x": 1}).loc["c", "sd"] == pytest.approx(1, rel=0.1)


def rich_dims_model():
    with pm.Model(coords=COORDS) as model:
        shown, x = pmd.as_xtensor(ARM, dims="row"), pmd.as_xtensor(X, dims="row")
        centre = pmd.ZeroSumNormal("centre", core_dims="ad")
        cell = pmd.Normal("cell", centre, pmd.HalfNormal("spread"), dims=("ad", "day"))
        mix = pmd.Dirichlet(
            "mix", pmd.as_xtensor(np.ones(3), dims="day"), core_dims="day", dims=("day", "ad")
        )
        bounded = pmd.Uniform("bounded", 1, 2) * pmd.TruncatedNormal("cut", 0, 1, lower=0.5)
        bounded += pmd.Beta("share", 2, 3) + pmd.as_xtensor(pm.Normal("ordinary"))
        mean = pmd.Deterministic("mean", (cell * mix).sum("day")[shown] + bounded * x)
        pmd.Potential("soft", -(cell**2).sum())
        noisy = pmd.StudentT.dist(4, mean, 1)
        pmd.Censored("y", noisy, upper=9, observed=pmd.as_xtensor(Y, dims="row"))
    return model


@pytest.mark.slow
def test_a_dims_model_has_the_density_that_pymc_gives_it():
    model = rich_dims_model()
    read = bb.RewardModel(model, {"shown": ["a", "b"]}, "mean", inputs={"shown": ARM, "x": X})
    program, rng = read._model, np.random.default_rng(0)
    points = rng.normal(size=(program.space.size, 3))
    theta, log_prior, potential = program.space.unpack(points)
    rows = program.likelihoods["y"].by_row(theta, program.built_on(), 6).sum(1)
    logp, pieces = model.compile_logp(mode="FAST_COMPILE"), program.space.split(points)
    for draw, ours in enumerate(log_prior + potential + rows):
        point = {v.name: piece[draw] for v, piece in zip(model.value_vars, pieces, strict=True)}
        point["mix_simplex__"] = point["mix_simplex__"].T  # a Dirichlet's own axis is kept last
        assert ours == pytest.approx(logp(point), rel=1e-6)
    assert program.graph.dims["mix"] == ("ad", "day")


def test_a_custom_dims_distribution_is_sent_to_an_ordinary_one():
    def logp(value, mean):
        return -((value - mean) ** 2) / 2

    def build(declare):
        with pm.Model(coords=COORDS) as model:
            declare(pmd.Deterministic("mean", pmd.Normal("slope") * pmd.Data("x", X, dims="row")))
        return bb.RewardModel(model, {"x": [1.0]}, "mean")

    with pytest.raises(bb.ModelError, match=r"'y' has no counterpart .* pm.CustomDist"):
        build(lambda m: pmd.CustomDist("y", m, logp=logp, observed=pmd.as_xtensor(Y, dims="row")))
    model = build(lambda mean: pm.CustomDist("y", mean.values, logp=logp, observed=Y))
    bandit = bb.Bandit(model, seed=0)
    bandit.learn(model.rows)
    assert_moments(draws_of(bandit, "slope"), X @ Y / (1 + X @ X), (1 + X @ X) ** -0.5, ess=500)
