"""Each refusal names its cause, and the model that its remedy asks for is learned rightly."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.random.op import RandomVariable
from sklearn.ensemble import RandomForestRegressor

import bayesbandits as bb
from tests.support import assert_moments, draws_of, index

GRID = np.linspace(0, 1, 4)[:, None]
HEIGHTS = np.array([0.3, 1.0, -0.5, 0.2])
COVARIANCE = pm.gp.cov.ExpQuad(1, 0.3)


def refusal(build, arms=None):
    with pm.Model() as model:
        build()
    with pytest.raises(bb.ModelError) as caught:
        bb.RewardModel(model, arms or {"x": GRID})
    return str(caught.value)


def marginal():
    gp = pm.gp.Marginal(cov_func=COVARIANCE)
    gp.marginal_likelihood("y", pm.Data("x", GRID), HEIGHTS, pm.HalfNormal("noise"))


def latent(x, **options):
    f = pm.gp.Latent(cov_func=COVARIANCE).prior("f", x, **options)
    pm.Normal("y", f, 0.5, observed=HEIGHTS)


@pytest.mark.parametrize(
    "build",
    [
        marginal,
        lambda: latent(GRID),
        lambda: latent(pm.Data("x", GRID)),
        lambda: latent(pm.Data("x", GRID), reparameterize=False),
    ],
)
def test_a_gaussian_process_over_the_rows_is_told_of_both_remedies(build):
    message = refusal(build)
    assert "pm.gp.HSGP on the input" in message
    assert "f[arm]" in message


@pytest.mark.sweep("indexed")
@pytest.mark.parametrize("remedy", ["HSGP", "indexed"])
@pytensor.config.change_flags(mode="FAST_COMPILE")  # HSGP evaluates its box
def test_both_remedies_give_the_gaussian_process(remedy):
    with pm.Model() as model:
        if remedy == "HSGP":
            gp = pm.gp.HSGP(m=[30], c=4.0, cov_func=COVARIANCE)
            f, arms = gp.prior("f", pm.Data("x", GRID)), {"x": GRID}
        else:
            f = pm.gp.Latent(cov_func=COVARIANCE).prior("f", GRID)[pm.Data("arm", np.arange(4))]
            arms = {"arm": range(4)}
        pm.Normal("y", f, 0.5, observed=HEIGHTS)
    bandit = bb.Bandit(bb.RewardModel(model, arms), seed=0)
    bandit.learn(arms | {"y": HEIGHTS})
    prior = np.exp(-((GRID - GRID.T) ** 2) / (2 * 0.3**2))
    gain = prior @ np.linalg.inv(prior + 0.25 * np.eye(4))
    sd = np.sqrt(np.diag(prior - gain @ prior))
    assert_moments(draws_of(bandit, "expected_reward"), gain @ HEIGHTS, sd)


def slope_from(build):
    """Learn y = 2 at x = 1, three times. With unit noise the slope is Normal(1.5, 0.5)."""
    with pm.Model() as model:
        build(pm.Normal("slope") * pm.Data("x", [0.0]))
    bandit = bb.Bandit(bb.RewardModel(model, {"x": [1.0, 2.0]}), seed=0)
    bandit.learn({"x": [1.0] * 3, "y": [2.0] * 3})
    return draws_of(bandit, "slope")


def simulator():
    mean = pm.Normal("slope") * pm.Data("x", [0.0])
    pm.Simulator("y", lambda rng, m, size: rng.normal(m, 1, size), mean, observed=[0.0])


def minibatches(total_size):
    x, y = pm.Minibatch(GRID[:, 0], HEIGHTS, batch_size=2)
    pm.Normal("y", pm.Normal("slope") * x, observed=y, total_size=total_size)


@pytest.mark.filterwarnings("ignore:total_size not provided")
@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (simulator, "'y' is a pm.Simulator, whose logp is random"),
        (lambda: minibatches(4), "Remove total_size, and use pm.Data"),
        (lambda: minibatches(None), "pm.Data in place of pm.Minibatch"),
        (lambda: pm.Normal("y", pm.Normal("slope"), observed=1.0), "observed=[0.0]"),
    ],
)
def test_what_has_no_likelihood_by_row_is_sent_to_a_plain_distribution(build, advice):
    assert advice in refusal(build)


def test_the_plain_distribution_works():
    assert_moments(slope_from(lambda mean: pm.Normal("y", mean, observed=[0.0])), 1.5, 0.5)


def test_a_time_series_works_with_its_lags_as_inputs():
    def whole():
        pm.AR("y", pm.Normal("slope", shape=1), init_dist=pm.Normal.dist(), observed=HEIGHTS)

    assert "pass the values before it in as inputs" in refusal(whole)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("before", [0.0]), observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"before": [0, 1]}), seed=0)
    bandit.learn({"before": HEIGHTS[:-1], "y": HEIGHTS[1:]})
    precision = 1 + HEIGHTS[:-1] @ HEIGHTS[:-1]
    mean = HEIGHTS[:-1] @ HEIGHTS[1:] / precision
    assert_moments(draws_of(bandit, "slope"), mean, precision**-0.5)


def test_a_vector_outcome_works_with_a_row_axis():
    def build(observed):
        mean = pm.Normal("level", shape=(2, 2))[index()]
        pm.MvNormal("y", mean if observed.ndim == 2 else mean[0], np.eye(2), observed=observed)
        pm.Deterministic("total", mean.sum(1))

    assert "give observed= a row axis first" in refusal(lambda: build(np.zeros(2)))
    with pm.Model() as model:
        build(np.zeros((1, 2)))
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}, "total"), seed=0)
    bandit.update(bandit.select(available=[0]), [2.0, 4.0])
    assert_moments(draws_of(bandit, "level")[:, 0], [1, 2], 0.5**0.5, ess=500)


class Trees(RandomVariable):
    """As in pymc-bart: draws that are constant, and a logp of zero."""

    name, signature, dtype = "BART", "(m,n)->(m)", "floatX"

    @classmethod
    def rng_fn(cls, rng, x, size):
        return np.zeros(len(x))


pm.logprob.abstract._logprob.register(Trees)(lambda op, values, *_, **__: pt.zeros_like(values[0]))


@pytest.mark.parametrize("over", ["rows", "arms"])
def test_bart_is_refused_wherever_it_is(over):
    def build():
        x = pm.Data("x", GRID) if over == "rows" else GRID
        curve = pm.modelcontext(None).register_rv(Trees()(x, return_next_rng=True)[1], "curve")
        pm.Normal("y", curve if over == "rows" else curve[np.arange(4)], observed=HEIGHTS)

    message = refusal(build)
    assert "the logp of 'curve' ignores its value" in message
    assert "bb.EstimatorModel" in message


def test_a_forest_stands_in_for_bart():
    forest = bb.EstimatorModel(RandomForestRegressor(3), {"x": [0.0, 1.0]})
    bandit = bb.Bandit(forest, inference=bb.Bootstrap(replicates=8), seed=0)
    bandit.learn({"x": [0.0, 1.0] * 30, "reward": [-1.0, 1.0] * 30})
    assert bandit.summary()["mean"].tolist() == pytest.approx([-1, 1], abs=0.2)


def test_any_logp_that_ignores_its_value_is_refused():
    def build(**options):
        draw = lambda rng, size: rng.uniform(size=size)  # noqa: E731
        slope = pm.CustomDist("slope", logp=pt.zeros_like, random=draw, **options)
        pm.Normal("y", slope * pm.Data("x", [0.0]), observed=[0.0])

    assert "the logp of 'slope' ignores its value" in refusal(build, {"x": [1.0]})
    with pm.Model() as bounded:
        build(default_transform=pm.distributions.transforms.Interval(0, 1))
    slope = draws_of(bb.Bandit(bb.RewardModel(bounded, {"x": [1.0]}), seed=0), "slope")
    assert_moments(slope, 0.5, 12**-0.5, ess=500)


def test_an_unnamed_array_is_shown():
    dose = np.array([2.5, 5, 10, 20, 40])
    message = refusal(lambda: pm.Normal("y", pm.Normal("slope") * dose, observed=dose / 9))
    assert "an array of shape (5,) (2.5, 5, 10, 20, ...)" in message
    assert "inputs=" in message


@pytest.mark.parametrize("inference", ["auto", "smc"])
def test_a_car_prior_is_the_one_that_its_logp_describes(inference):
    """PyMC's own draws of it have the square of its covariance."""
    links = np.eye(4, k=1) + np.eye(4, k=-1)
    with pm.Model() as model:
        field = pm.CAR("field", np.zeros(4), links, alpha=0.8, tau=8.0)
        pm.Normal("y", field[index()], observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": range(4)}), inference=inference, seed=0)
    covariance = np.linalg.inv(8 * (np.diag(links.sum(1)) - 0.8 * links))
    assert_moments(draws_of(bandit, "field"), 0, np.sqrt(np.diag(covariance)), ess=500)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("hide", [np.array, np.ma.masked_invalid])
def test_rows_with_no_outcome_are_to_be_dropped(hide):
    def build(x, y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("slope") * pm.Data("x", x), observed=y)
        return bb.RewardModel(model, {"x": [0, 1]})

    x, y = np.array([1.0, 2.0, 3.0]), np.array([2.0, np.nan, 3.0])
    with pytest.raises(bb.ModelError, match=r"'y' has NaN.*Drop those rows"):
        build(x, hide(y))
    model = build(x[~np.isnan(y)], y[~np.isnan(y)])
    (bandit := bb.Bandit(model, seed=0)).learn(model.rows)
    assert_moments(draws_of(bandit, "slope"), 1, 11**-0.5)


def test_a_model_for_each_arm_is_to_be_one_model():
    each = [bb.gaussian_model(1), bb.gaussian_model(1)]
    wrapped = tuple(bb.RewardModel(model, {"arm_index": [0]}) for model in each)
    for several in each, wrapped, dict(zip("AB", each, strict=True)):
        for take in bb.Bandit, lambda models: bb.RewardModel(models, {"which": [0, 1]}):
            with pytest.raises(bb.ModelError, match="one model for all its arms") as caught:
                take(several)
    mean, wrapping = str(caught.value).partition("as in ")[2].rstrip(".").split(". Then pass ")
    with pm.Model() as model:
        pm.Normal("y", eval(mean), observed=[0.0])
    bandit = bb.Bandit(eval(f"bb.{wrapping}", {"bb": bb, "model": model}), seed=0)
    bandit.learn({"which": [1], "y": [3.0]})
    assert bandit.summary()["mean"].tolist() == pytest.approx([0, 1.5], abs=0.02)
