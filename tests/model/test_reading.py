"""How a PyMC model and its arms are read, and what is refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import bayesbandits as bb
from tests.support import assert_moments, draws_of, index

DOSES = {"dose": [1.0, 2.0, 3.0]}


def with_mean(mean, rows=1, reward=None, arms=DOSES):
    with pm.Model(coords={"row": range(rows)}) as model:
        dose = pm.Data("dose", np.arange(rows, dtype=float), dims="row")
        pm.Normal("y", mean(pm.Normal("slope"), dose), 1, observed=np.zeros(rows), dims="row")
    return bb.RewardModel(model, arms, reward)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize(
    "mixed",
    [
        lambda x: x - x.mean(),
        lambda x: x / x.max(),
        lambda x: x.cumsum(),
        lambda x: x[::-1],
        lambda x: x - x[0],
        lambda x: pt.sort(x),
        lambda x: x / x.shape[0],
        lambda x: x + pt.arange(x.shape[0]),
        lambda x: pt.special.softmax(x, axis=0),
        lambda x: pt.concatenate([x[:1], x[:-1]]),
        lambda x: x * (x @ x),
    ],
)
def test_dependent_rows_are_refused(mixed, rows):
    with pytest.raises(bb.ModelError, match=r"rows of .* depend on each other"):
        with_mean(lambda slope, dose: slope * mixed(dose), rows)


def test_a_centred_context_is_refused():
    def mean(slope, dose):
        age = pm.Data("age", [0.0])
        return slope * dose * (age - age.mean())

    with pytest.raises(bb.ModelError, match="across the rows of 'age'"):
        with_mean(mean)


@pytest.mark.parametrize(("rows", "size"), [(1, {"dims": "row"}), (4, {"shape": 4})])
def test_a_latent_variable_per_row_is_refused(rows, size):
    with pytest.raises(bb.ModelError, match="'noise' is a latent variable"):
        with_mean(lambda slope, dose: slope * dose + pm.Normal("noise", **size), rows)


def test_a_latent_shaped_like_an_input_is_refused():
    with pytest.raises(bb.ModelError, match="'noise' is a latent variable"):
        with_mean(lambda slope, dose: pm.Normal("noise", slope * dose))


def test_a_fixed_length_array_is_refused():
    with pytest.raises(bb.ModelError, match=r"array of shape \(4,\).* Wrap it in pm.Data"):
        with_mean(lambda slope, dose: slope * dose + np.arange(4.0), rows=4)


@pytest.mark.parametrize("prior", [pm.Flat, pm.HalfFlat, lambda name: pm.Uniform(name, 0, np.inf)])
def test_an_improper_prior_is_refused(prior):
    with pytest.raises(bb.ModelError, match="'base' has an improper prior"):
        with_mean(lambda slope, dose: prior("base") + slope * dose)


def test_a_potential_on_the_number_of_rows_is_refused():
    with pytest.raises(bb.ModelError, match="Potential 'tilt' reads 'the number of rows'"):
        with_mean(lambda slope, x: (pm.Potential("tilt", slope * x.shape[0]), slope * x)[1])


def test_a_prior_on_an_input_is_refused():
    with pytest.raises(bb.ModelError, match="'dose'"):
        with_mean(lambda slope, dose: slope * dose + pm.Normal("base", dose.mean()))


def test_an_unnamed_random_variable_is_refused():
    with pytest.raises(bb.ModelError, match="Normal draw that is not a variable of the model"):
        with_mean(lambda slope, dose: slope * dose + pm.Normal.dist())


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ({"dosage": [1]}, "'dosage' in arms is not an input .* 'dose'"),
        ({"gain": [1]}, "'gain' in arms is a constant"),
        ({"y": [1]}, "'y' in arms is an outcome"),
        ({"dose": []}, "arms is empty"),
        ({"dose": 3}, "must be a column"),
        ({"dose": [1, 1]}, "these repeat: 1"),
        ({"dose": [1, np.nan]}, "'dose' in row 1 is nan"),
        ({"dose": ["low"]}, "'dose' in row 0 is the text 'low'"),
        ({"dose": [[1, 2]]}, r"has shape \(2,\)"),
        ([1, 2], "must be a DataFrame or a dict"),
    ],
)
def test_bad_arms_are_refused(arms, message):
    with pytest.raises(ValueError, match=message):
        with_mean(lambda slope, dose: pm.Data("gain", 2.0) * slope * dose, arms=arms)


def pricing(reward, observed=lambda: [0]):
    with pm.Model() as model:
        price, p = pm.Data("price", [1.0]), pm.Beta("p", 1, 1)
        seen = observed()
        bought = pm.Bernoulli("bought", p**price, observed=seen)
        pm.Deterministic("revenue", reward(price, p, bought, seen))
    return bb.RewardModel(model, {"price": [1, 2]}, "revenue")


@pytest.mark.parametrize("reward", [lambda x, p, y, data: x * y, lambda x, p, y, data: x * data])
def test_a_reward_that_reads_an_outcome_is_refused(reward):
    with pytest.raises(bb.ModelError, match="reads the outcome 'bought'"):
        pricing(reward, lambda: pm.Data("seen", [0]))


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda *_: pm.Data("visits", [1.0]) * 2, "reads no arm input"),
        (lambda x, p, *_: p * np.ones(2), "reads no arm input"),
        (lambda x, p, *_: p, "one value per row"),
    ],
)
def test_a_reward_must_tell_arms_apart(reward, message):
    with pytest.raises(bb.ModelError, match=message):
        pricing(reward)


def test_an_unknown_reward_is_refused():
    with pytest.raises(bb.ModelError, match=r"reward='slope' must be the name of a pm.Determ"):
        with_mean(lambda slope, dose: slope * dose, reward="slope")


@pytest.mark.parametrize(
    ("outcomes", "message"),
    [
        (lambda m: [pm.Normal(name, m, observed=[0.0]) for name in "yz"], "several outcomes"),
        (lambda m: pm.Cauchy("y", m, 1, observed=[0.0]), "has no mean"),
        (lambda m: pm.Categorical("y", logit_p=pt.stack([m, -m], 1), observed=[0]), "no order"),
        (
            lambda m: pm.CustomDist("y", m, logp=lambda y, m: -((y - m) ** 2), observed=[0.0]),
            "form",
        ),
    ],
)
def test_reward_is_asked_for_where_there_is_no_default(outcomes, message):
    with pm.Model() as model:
        outcomes(pm.Normal("slope") * pm.Data("dose", [0.0]))
    with pytest.raises(bb.ModelError, match=f"{message}.* Pass reward="):
        bb.RewardModel(model, DOSES)


def test_inputs_are_told_from_constants_by_the_graph():
    """Every array here has three rows, so lengths could not tell them apart."""
    with pm.Model() as model:
        features, scales = pm.Data("features", np.eye(3)), pm.Data("scales", np.ones(3))
        x, arm = pm.Data("x", np.ones((3, 3))), pm.Data("arm", np.arange(3))
        w = pm.Normal("w", 0, scales)
        pm.Potential("soft", -(w**2).sum())
        pm.Normal("y", (features @ w)[arm] + x @ (w * scales), observed=pm.Data("seen", np.ones(3)))
    text = repr(bb.RewardModel(model, {"arm": [0, 1]}))
    for line in ("arm inputs: arm", "context:    x [3]", "constants:  features, scales", "soft"):
        assert line in text


def test_one_dimension_can_serve_arms_and_rows():
    with pm.Model(coords={"ad": ["a", "b"]}) as model:
        p = pm.Beta("p", 1, 1, dims="ad")[pm.Data("shown", np.arange(2), dims="ad")]
        pm.Bernoulli("click", p, observed=[0, 1], dims="ad")
    bandit = bb.Bandit(bb.RewardModel(model, {"shown": ["a", "b"]}), seed=0)
    bandit.learn({"shown": ["b"] * 3, "click": [1] * 3})
    assert bandit.summary()["mean"].tolist() == pytest.approx([0.5, 0.8], abs=0.005)


def test_the_model_is_copied_and_left_alone():
    with pm.Model() as model:
        dose, gain = pm.Data("dose", np.array([0, 5, 10])), pm.Data("gain", 2.0)
        pm.Normal("y", gain * pm.HalfNormal("slope") * dose, observed=pm.Data("seen", np.ones(3)))
    logp, names = model.compile_logp(mode="FAST_COMPILE"), list(model.named_vars)
    before = logp({"slope_log__": 0.3})
    reward_model = bb.RewardModel(model, {"dose": [2.5]})
    bb.Bandit(reward_model, seed=0).learn({"dose": [1.5], "seen": [0.2]})
    assert model.compile_logp(mode="FAST_COMPILE")({"slope_log__": 0.3}) == before
    assert list(model.named_vars) == names
    model.set_data("gain", 100.0)
    rewards = draws_of(bb.Bandit(reward_model, seed=0), "expected_reward")
    assert_moments(rewards, 5 * np.sqrt(2 / np.pi), 5 * np.sqrt(1 - 2 / np.pi))


def ads():
    with pm.Model(coords={"ad": ["x", "y", "z"]}) as model:
        logit = pm.Normal("base") + pm.Normal("lift", dims="ad")
        pm.Bernoulli("click", logit_p=logit[index("shown")] * pm.Data("size", [1.0]), observed=[0])
    return model


@pytest.mark.parametrize(
    ("arms", "labels"),
    [
        ({"shown": [2, 0]}, [2, 0]),
        ({"shown": ["z", "x"]}, ["z", "x"]),
        (pd.DataFrame({"shown": ["z", "x"]}), ["z", "x"]),
        (pd.DataFrame({"shown": [2, 0]}, index=["big", "small"]), ["big", "small"]),
        (pd.DataFrame({"shown": [2, 0]}, index=[0, 1]), [0, 1]),
        ({"shown": [2, 0], "size": [1, 1]}, [0, 1]),
    ],
)
def test_labels(arms, labels):
    bandit = bb.Bandit(bb.RewardModel(ads(), arms), seed=0)
    context = None if "size" in arms else {"size": 1}
    assert list(bandit.probabilities(context).index) == labels
    assert bandit.select(context, available=labels[:1]).inputs == {"shown": 2, "size": 1}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, "from 0 to 2"),
        (3, "from 0 to 2"),
        (0.5, "a whole number"),
        ("w", "one of 'x', 'y', 'z'"),
    ],
)
def test_a_bad_index_is_refused(value, message):
    with pytest.raises(ValueError, match=f"'shown' in row 0 .* must be {message}"):
        bb.RewardModel(ads(), {"shown": [value]})


def test_a_computed_index_cannot_wrap_around():
    with pm.Model() as model:
        pm.Bernoulli(
            "y", pm.Beta("p", 1, 1, shape=3)[pm.Data("rank", np.array([1])) - 1], observed=[0]
        )
    with pytest.raises(ValueError, match="computes the index -1 from 'rank'"):
        bb.RewardModel(model, {"rank": [0, 1]})
    bandit = bb.Bandit(bb.RewardModel(model, {"rank": [1, 2, 3]}))
    with pytest.raises(ValueError, match="computes the index 3 from 'rank' in row 1"):
        bandit.learn({"rank": [1, 4], "y": [0, 0]})


@pytest.mark.slow
def test_builders_give_ordinary_pymc_models():
    builders = {
        "conjugate": [
            bb.bernoulli_model(2),
            bb.poisson_model(2),
            bb.gaussian_model(2, noise_sd=1, prior_mean=0, prior_sd=1),
        ],
        "gaussian": [
            bb.gaussian_model(2),
            bb.gaussian_model(2, noise_sd=None),
            bb.linear_model(2, 3),
            bb.linear_model(2, 3, prior_sd=[1, 2, 3], noise_sd=None),
        ],
        "importance": [bb.logistic_model(2, 3)],
    }
    for engine, models in builders.items():
        for model in models:
            assert type(model) is pm.Model
            assert bb.Bandit(model).engine.name == engine
            assert bb.Bandit(bb.RewardModel(model, {"arm_index": [0, 1]})).engine.name == engine


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bb.bernoulli_model(0), "arms must be"),
        (lambda: bb.bernoulli_model("AB"), "arms must be"),
        (lambda: bb.bernoulli_model(["A", "A"]), "repeat"),
        (lambda: bb.bernoulli_model(2, alpha=0), "alpha must be positive"),
        (lambda: bb.bernoulli_model(2, alpha=[1, 2, 3]), "alpha"),
        (lambda: bb.linear_model(2, 0), "n_features"),
        (lambda: bb.gaussian_model(2, noise_sd=-1), "noise_sd"),
        (lambda: bb.gaussian_model(2, prior_mean=np.nan), "prior_mean"),
        (lambda: bb.Bandit(ads()), "Wrap it"),
        (lambda: bb.Bandit(bb.bernoulli_model(2), inference="magic"), "inference must be"),
        (lambda: bb.Bandit(bb.bernoulli_model(2), bb.ThompsonSampling), "policy must be"),
        (lambda: bb.SMC(particles=3), "particles"),
        (lambda: bb.Bandit(with_mean(lambda s, d: s * d + pm.Normal("b", 0, -1))), "'b'"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda x: pt.stack([x, x], 1).sum(1) / pt.stack([x, x], 1).prod(1), 0.8),
        (lambda x: pt.zeros_like(x)[:].set(x), 2.5),
        (lambda x: x.astype("int64"), 2.5),
        (lambda x: pt.constant([7.0, 8.0])[(x > 2).astype("int64")], 8),
        (lambda x: pt.constant([7.0, 8.0])[pt.searchsorted(np.array([2.2]), x)], 8),
    ],
)
def test_an_input_declared_with_integers_keeps_its_fractions(use, expected):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("gain", 1, 1e-9) * use(pm.Data("x", [1, 5])), observed=[0.0, 0.0])
    bandit = bb.Bandit(bb.RewardModel(model, {"x": [2.5]}), seed=0)
    assert bandit.summary()["mean"].item() == pytest.approx(expected)


def test_a_prior_may_read_an_inputs_width():
    with pm.Model() as model:
        x = pm.Data("x", np.zeros((1, 4)))
        pm.Normal("y", x @ pm.Normal("w", 0, 1 / x.shape[1], shape=x.shape[1]), observed=[0.0])
    assert_moments(
        draws_of(bb.Bandit(bb.RewardModel(model, {"x": np.eye(4)}), seed=0), "w"), 0, 0.25
    )


def test_a_binned_context_is_checked():
    with pm.Model() as model:
        band = (pm.Data("age", [0.5]) * 3).astype("int64")
        pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=(2, 3))[index(), band], observed=[0])
    bandit = bb.Bandit(bb.RewardModel(model, {"arm": [0, 1]}))
    bandit.update(bandit.select({"age": 0.9}), 1)
    with pytest.raises(ValueError, match="computes the index 3 from 'age'"):
        bandit.select({"age": 1.1})


def test_the_users_arrays_are_copied():
    centre = np.zeros(2)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", centre)[index()], observed=[0.0])
    reward_model = bb.RewardModel(model, {"arm": [0, 1]})
    centre += 100
    assert_moments(draws_of(bb.Bandit(reward_model, seed=0), "mu"), 0, 1)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda m: pm.Deterministic("new", pm.Normal.dist(0, 1)), "'new' reads a Normal draw"),
        (lambda m: pm.Normal("b", pm.Normal.dist()), "'b' reads a Normal draw"),
        (lambda m: pm.CustomDist("b", logp=lambda v: 0 * v), "'b' has an improper prior"),
        (lambda m: pm.Normal("z", m, observed=[0.0], total_size=9), "total_size"),
        (
            lambda m: pm.CustomDist("z", m, logp=lambda v, m: (v * m).sum(), observed=[0.0]),
            "one number",
        ),
    ],
)
def test_other_unusable_models_are_named(extra, message):
    with pytest.raises(bb.ModelError, match=message):
        bb.Bandit(with_mean(lambda slope, dose: (extra(slope * dose), slope * dose)[1]))


def test_dates_as_labels():
    days = np.array(["2026-01-01", "2026-01-02"], "datetime64[ns]")
    bandit = bb.Bandit(bb.bernoulli_model(days), seed=0)
    bandit.learn({"arm": days[1:], "reward": [1]})
    assert bandit.summary()["pulls"].to_dict() == dict(
        zip(pd.to_datetime(days), [0, 1], strict=True)
    )
