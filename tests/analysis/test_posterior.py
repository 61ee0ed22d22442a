"""The posterior in ArviZ."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import bayesbandits as bb
from tests.support import DOSES, emax_model, index


def test_names_dims_and_scales():
    with pm.Model(coords={"ad": ["x", "y"], "row": [0]}) as model:
        spread = pm.HalfNormal("spread")
        logit = pm.Normal("logit", 0, spread, dims="ad")
        rate = pm.Deterministic("rate", pm.math.sigmoid(logit), dims="ad")
        shown = pm.Deterministic(
            "shown", rate[pm.Data("which", np.array([0]), dims="row")], dims="row"
        )
        pm.Bernoulli("click", shown, observed=[0], dims="row")
    posterior = (
        bb.Bandit(bb.RewardModel(model, {"which": ["y", "x"]}), seed=0).posterior(400).posterior
    )
    assert set(posterior.data_vars) == {"spread", "logit", "rate", "expected_reward"}
    assert posterior["rate"].sizes == {"chain": 4, "draw": 100, "ad": 2}
    assert posterior["spread"].min() > 0
    np.testing.assert_allclose(
        posterior["expected_reward"].sel(arm="x"), posterior["rate"].sel(ad="x")
    )


def test_expected_reward_needs_its_context():
    bandit = bb.Bandit(bb.linear_model(["A", "B"], 2), seed=0)
    assert "expected_reward" not in bandit.posterior().posterior
    posterior = bandit.posterior(context={"x": [2, 0]}).posterior
    np.testing.assert_allclose(
        posterior["expected_reward"], 2 * posterior["weights"].sel(feature=0)
    )
    assert posterior["expected_reward"].dims == ("chain", "draw", "arm")


def test_our_names_give_way_to_the_models():
    with pm.Model(coords={"arm": ["treated", "control", "unused"]}) as model:
        pm.Normal("y", pm.Normal("expected_reward", dims="arm")[index("group")], observed=[0.0])
    posterior = bb.Bandit(bb.RewardModel(model, {"group": [0, 1]})).posterior().posterior
    assert posterior["expected_reward"].sizes["arm"] == 3
    assert posterior["expected_reward_"].sizes["arm_"] == 2


@pytest.mark.parametrize("draws", [1, 10, 4001])
def test_any_number_of_draws(draws):
    posterior = bb.Bandit(emax_model(), seed=0).posterior(draws).posterior
    assert posterior.sizes["draw"] == -(-draws // 4)


@pytest.mark.sweep("plot_dist")
@pytest.mark.parametrize("plot", ["plot_dist", "plot_forest", "plot_trace", "plot_pair"])
def test_arviz_plots(plot):
    from matplotlib import pyplot

    posterior = bb.Bandit(emax_model(), seed=0).posterior(400)
    names = ["top", "ed50"] if plot == "plot_pair" else None
    figure = getattr(az, plot)(posterior, var_names=names).viz["figure"].item()
    assert any(axes.has_data() for axes in figure.axes)
    pyplot.close(figure)


@pytest.mark.slow
def test_reported_monte_carlo_error_matches_repeated_runs():
    rng, model, runs = np.random.default_rng(0), emax_model(noise=None), 40
    dose = rng.choice(DOSES, 60)
    table = {"dose": dose, "response": rng.normal(0.2 + dose / (15 + dose), 0.5)}
    means, errors, r_hats = [], [], []
    for seed in range(runs):
        bandit = bb.Bandit(model, seed=seed)
        bandit.learn(table)
        summary = az.summary(
            bandit.posterior(), var_names=["base", "top", "ed50", "sigma"], round_to="none"
        )
        (
            means.append(summary["mean"]),
            errors.append(summary["mcse_mean"]),
            r_hats.append(summary["r_hat"]),
        )
    ratio = np.std(means, axis=0, ddof=1) / np.sqrt(np.mean(np.square(errors), axis=0))
    np.testing.assert_array_less(np.abs(np.log(ratio)), 3.5 / np.sqrt(2 * (runs - 1)))
    assert np.max(r_hats) < 1.02


def test_chains_never_share_particles():
    bandit = bb.Bandit(emax_model(), seed=0)
    bandit.engine.current._sampler.mixer.refine = lambda cloud, *_: (cloud, np.zeros(3))
    posterior = bandit.posterior()
    chains = [set(chain.tolist()) for chain in posterior.posterior["base"].to_numpy()]
    assert len(set.union(*chains)) == sum(map(len, chains)) == 2048
    # With no moves, 4,000 draws hold 2,048 particles, and ArviZ must be able to see that.
    assert az.ess(posterior)["base"] < 2800


def test_the_chances_of_a_users_posterior_policy_leave_its_draws_alone():
    class OwnThompson(bb.Policy):
        needs = ("posterior",)

        def choose(self, situation, rng):
            return situation.best(situation.draw_scores(), rng)

    looker, other = (bb.Bandit(bb.bernoulli_model(2), OwnThompson(), seed=0) for _ in range(2))
    for bandit in looker, other:
        bandit.learn({"arm": [0, 1], "reward": [1, 0]})
    assert looker.probabilities()[0] == pytest.approx(5 / 6, abs=0.045)
    assert [d.arm for d in looker.select_many(50)] == [d.arm for d in other.select_many(50)]


def test_a_regions_optimum_is_left_out_while_a_constraint_lacks_its_context():
    with pm.Model() as model:
        dose, frail = pm.Data("dose", [0.0]), pm.Data("frail", [0.0])
        pm.Normal("y", pm.Normal("slope", 1, 0.01) * dose, 1 + frail, observed=[0.0])
        pm.Deterministic("risk", dose * frail)
    model = bb.RewardModel(model, {"dose": bb.Interval(0, 2)})
    bandit = bb.Bandit(model, constraints=[bb.Constraint("risk", at_most=1.5)], seed=0)
    assert set(bandit.posterior(4).posterior) == {"slope", "expected_reward"}
    optima = bandit.posterior(4, {"frail": 1}).posterior["optimal_dose"]
    np.testing.assert_allclose(optima, 1.5, atol=0.01)
