"""What a `Situation` gives to a user's own policy."""

import ast
import copy
import re
from functools import cache, partial

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats
from sklearn.linear_model import Ridge

import bayesbandits as bb
from tests.policies.support import ROOT, SafeThompson, inside
from tests.support import play

SOURCES = [*(ROOT / "bayesbandits/policies").glob("*.py"), ROOT / "bayesbandits/oracles.py"]
DOSES = np.array([1.0, 2, 4])


class First(bb.Policy):
    def __init__(self, *needs):
        self.needs = needs

    def choose(self, situation, rng):
        return 0


def situation_of(model, *needs, rows=None, context=None, available=None, **settings):
    bandit = bb.Bandit(model, First(*needs or ["posterior"]), seed=0, **settings)
    if rows:
        bandit.learn(rows, count="n" if "n" in rows else None)
    return inside(bandit, First, context, available)[1]


def private_reads(source):
    """Find `x._name` for a private name of Situation, where x is not the policy itself."""
    private = {name for name in dir(bb.Situation) if name[0] == "_" and name[1] != "_"}
    return [
        ast.unparse(node)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and ast.unparse(node.value) != "self"
    ]


def test_no_policy_or_oracle_reads_a_private_attribute_of_a_situation():
    assert private_reads("situation.all_arms._agent.sign") == ["situation.all_arms._agent"]
    # A policy that scores any point of a region needs the engine itself, which is not public.
    inside = ("situation.py", "scoring.py", "ts_ucb.py", "information_gain.py")
    others = [path for path in SOURCES if path.name not in inside]
    assert [read for path in others for read in private_reads(path.read_text("utf-8"))] == []


def test_policies_never_import_the_loop():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    imports = [ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom)]
    assert len(imports) > 100
    assert [line for line in imports if "loop" in line] == []


def test_every_public_member_is_in_the_reference():
    attributes = re.findall(r"\w+", " ".join(re.findall(r"(.*) : ", bb.Situation.__doc__)))
    members = {n: getattr(bb.Situation, n) for n in dir(bb.Situation) if n[0] != "_"}
    described = [n for n, member in members.items() if callable(member) and member.__doc__]
    assert [n for n in members if n not in attributes + described] == []


def test_the_candidates_among_all_the_arms():
    bandit = bb.Bandit(list("ABCD"), First("statistics"))
    bandit.learn({"arm": list("AABD"), "reward": [1, 2, 3, 4]})
    bandit.select(), bandit.retire("A")
    usual, offered = (inside(bandit, First, None, some)[1] for some in (None, ["D", "B"]))
    assert (len(usual), usual.positions.tolist(), usual.restricted) == (3, [1, 2, 3], False)
    assert (len(offered), offered.positions.tolist(), offered.restricted) == (2, [3, 1], True)
    assert (offered.total_pulls, offered.total_pending, offered.round) == (4, 1, 5)
    assert (offered.sign, offered.has_posterior) == (1, False)
    assert list(offered.all_arms.labels) == list("ABCD")
    assert offered.all_arms.means.tolist() == [1.5, 3, 0, 4]
    assert offered.all_arms.pending.tolist() == [1, 0, 0, 0]
    for some in (usual.take([2, 0]), usual.take(usual.pulls > 0).take([1, 0])):
        assert (some.labels, some.means.tolist(), some.restricted) == (["D", "B"], [4, 3], True)


@pytest.mark.parametrize("positions", [[], [2], [0.5], [False, False], [True], 0, [[0]], [1, 1]])
def test_take_refuses_what_is_not_some_positions(positions):
    with pytest.raises(ValueError, match=r"positions from 0 to 1|repeat"):
        situation_of(["A", "B"], "statistics").take(positions)


def test_inputs_come_from_the_arms_the_offer_and_the_context():
    model = bb.linear_model(2, 2)
    inputs = situation_of(model, context={"x": [1, 2]}).inputs
    assert (inputs["arm_index"].tolist(), inputs["x"].tolist()) == ([0, 1], [[1, 2], [1, 2]])
    offer = pd.DataFrame({"arm_index": [1], "x": [[3, 4]]}, ["new"])
    passing = situation_of(model, available=offer)
    assert passing.inputs["x"].tolist() == [[3, 4]]
    with pytest.raises(ValueError, match="unknown arm 'new'"):
        _ = passing.positions
    for read in (bb.Situation.draw_scores, bb.Situation.draw, lambda s: s.score_moments(None)):
        with pytest.raises(ValueError, match="reward depends on 'x'"):
            read(passing.all_arms)


@pytest.mark.parametrize("sign", [1, -1])
def test_summaries_of_the_scores_match_the_closed_forms(sign):
    def of(builder, *needs):
        model = bb.RewardModel(builder(2), {"arm_index": [0, 1]}, minimize=sign < 0)
        rows = {"arm": [0, 0, 1, 1], "reward": [1, 0, 1, 0], "n": [3, 1, 2, 6]}
        return situation_of(model, *needs, rows=rows)

    rng, coins, law = np.random.default_rng(0), of(bb.bernoulli_model), stats.beta([4, 3], [2, 7])
    assert np.array(coins.beta_parameters()).tolist() == [[4, 3], [2, 7]]
    assert coins.upper_bounds(0.1, rng) == pytest.approx(sign * law.ppf(0.5 + 0.4 * sign))
    for size, scale in [(None, 1), (4000, 1), (4000, 0.5)]:
        scores, weights = coins.sample_scores(rng, size, scale=scale)
        assert weights @ scores == pytest.approx(sign * law.mean(), abs=4 * 0.18 / 4000**0.5)
        assert scores.std(0) == pytest.approx(scale * law.std(), rel=4 / 8000**0.5)
    normal = of(
        partial(bb.gaussian_model, prior_mean=0, prior_sd=1, noise_sd=1), "posterior", "fit"
    )
    means, sds = normal.score_moments(rng)
    assert (*means, *sds) == pytest.approx([sign * 3 / 5, sign * 2 / 9, 5**-0.5, 1 / 3])
    assert normal.fitted_scores() == pytest.approx([sign * 3 / 4, sign * 2 / 8], abs=0.01)
    with pytest.raises(ValueError, match="do not have Beta posteriors"):
        normal.beta_parameters()
    with pytest.raises(ValueError, match='"fit" in needs'):
        coins.fitted_scores()
    with pytest.raises(ValueError, match="tail must be"):
        coins.upper_bounds(95, rng)


@cache
def trial(minimize=False):
    with pm.Model() as model:
        dose, age = pm.Data("dose", [0.0]), pm.Data("age", [0.0])
        slope = pm.Normal("slope", 0, 1)
        benefit = pm.Deterministic("benefit", slope * dose)
        response = pm.Normal("response", benefit, 1, observed=[0.0])
        pm.Normal("pain", pm.Normal("ageing", 0, 1) * age, 1, observed=[0.0])
        pm.Deterministic("toxicity", pm.math.sigmoid(slope * dose - pm.Data("margin", 3.0)))
        pm.Deterministic("both", pt.stack([dose, benefit], 1))
        pm.Deterministic("given", dose)
        pm.Deterministic("doubled", 2 * slope)
        pm.Deterministic("total", benefit.sum())
        pm.Deterministic("centred", dose - dose.mean())
        pm.Deterministic("across", pt.stack([dose, benefit]))
        pm.Deterministic("residual", response - benefit)
        pm.Deterministic("noisy", benefit + pm.Normal.dist())
        pm.Deterministic("by weight", dose / pm.Data("weight", [70.0]))
    return bb.RewardModel(model, {"dose": DOSES}, "benefit", minimize=minimize)


# The slope's posterior is Normal(4 / 5, 1 / 5).
ROWS = {"dose": [2], "age": [0], "response": [2], "pain": [0]}


@pytest.mark.parametrize("inference", ["auto", "smc", "laplace"])
def test_named_quantities_share_one_posterior_draw(inference):
    situation = situation_of(trial(True), rows=ROWS, inference=inference)
    draws = [situation.draw(None, "toxicity", "response", "both") for _ in range(1000)]
    reward, toxicity, response, both = map(np.array, zip(*draws, strict=True))
    np.testing.assert_allclose(reward, reward[:, :1] * DOSES)
    np.testing.assert_allclose(toxicity, special.expit(reward - 3))
    np.testing.assert_allclose([response, both[..., 1]], [reward, reward])
    assert reward[:, 0].mean() == pytest.approx(0.8, abs=4 * (0.2 / 500) ** 0.5)
    assert reward[:, 0].std() == pytest.approx(0.2**0.5, rel=4 / 1000**0.5)
    (default,) = situation.take([2, 0]).draw()
    assert default[0] == pytest.approx(4 * default[1])


def test_a_policy_may_change_what_it_has_drawn():
    situation = situation_of(trial())
    situation.draw("given")[0][:] = 0
    assert situation.draw("given")[0].tolist() == DOSES.tolist()


@pytest.mark.parametrize(
    ("outcome", "mean"),
    [
        (lambda x: pm.Binomial("y", 9, logit_p=x, observed=[0]), lambda x: 9 * special.expit(x)),
        (lambda x: pm.LogNormal("y", x, 0.5, observed=[1.0]), lambda x: np.exp(x + 0.125)),
        (lambda x: pm.Poisson("y", 3, observed=[1]), lambda x: np.full(3, 3)),
        (
            lambda x: pm.ZeroInflatedPoisson("y", 0.3, pt.exp(x), observed=[1]),
            lambda x: 0.3 * np.exp(x),
        ),
        (
            lambda x: pm.Censored("y", pm.Normal.dist(x), 0, None, observed=[1.0]),
            lambda x: x * stats.norm.cdf(x) + stats.norm.pdf(x),
        ),
        (
            lambda x: pm.OrderedLogistic("y", x, np.array([0.0, 1]), observed=[1]),
            lambda x: special.expit(x) + special.expit(x - 1),
        ),
        (
            lambda x: pm.Normal("y", pt.stack([x, -x], 1), observed=[[0.0, 0]]),
            lambda x: np.stack([x, -x], 1),
        ),
    ],
)
def test_an_outcome_stands_for_its_mean(outcome, mean):
    with pm.Model() as model:
        outcome(pm.Deterministic("x", pm.Normal("slope", 0, 0.3) * pm.Data("dose", [0.0])))
    x, drawn = situation_of(bb.RewardModel(model, {"dose": DOSES}, "x")).draw("x", "y")
    np.testing.assert_allclose(drawn, mean(x), rtol=1e-6, strict=False)
    assert len(drawn) == 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("toxicty", "'toxicty' is not a pm.Deterministic.*'toxicity'"),
        ("slope", "value for each row"),
        ("doubled", "value for each row"),
        ("total", "value for each row"),
        (["toxicity"], "must be text"),
        ("pain", "'pain' depends on 'age', which the context does not give"),
        ("centred", "'centred' must have the rows.*its own inputs alone"),
        ("across", "rows on its first axis"),
        ("residual", "reads the outcome 'response'"),
        ("noisy", "not a variable of the model"),
        ("by weight", "'weight'.*placeholder"),
    ],
)
def test_a_quantity_that_cannot_be_drawn_is_refused_and_uses_no_draw(name, message):
    situation = situation_of(trial())
    with pytest.raises(ValueError, match=message):
        situation.draw(None, name)
    assert situation.draw()[0].tolist() == situation_of(trial()).draw()[0].tolist()


def test_a_quantity_may_read_a_context_that_the_reward_does_not():
    (pain,) = situation_of(trial(), context={"age": 2}).draw("pain")
    assert pain[0] == pain[1] == pain[2] != 0


def test_draw_needs_a_pymc_model_a_posterior_and_a_mean():
    with pytest.raises(ValueError, match="has an estimator"):
        situation_of(bb.EstimatorModel(Ridge(), 2, {"x": 0.0}), context={"x": 1}).draw()
    with pytest.raises(ValueError, match='"posterior" in needs'):
        situation_of(trial(), "counts").draw()
    with pm.Model() as model:
        x = pm.Deterministic("x", pm.Normal("slope") * pm.Data("dose", [0.0]))
        pm.Cauchy("y", x, 1, observed=[0.0])
    with pytest.raises(ValueError, match="'y' cannot stand for its mean"):
        situation_of(bb.RewardModel(model, {"dose": DOSES}, "x")).draw("y")


def test_quantities_are_those_of_the_model_as_it_was_read_and_as_it_grows():
    with pm.Model(coords={"ad": ["a", "b"]}) as model:
        ad, price = pm.Data("ad_index", np.array([0])), pm.Data("price", [1.0, 2.0], dims="ad")
        pm.Bernoulli("click", pm.Beta("p", 1, 1, dims="ad")[ad], observed=[0])
        pm.Deterministic("cost", price[ad])
    bandit = bb.Bandit(bb.RewardModel(model, {"ad_index": ["a", "b"]}), First("posterior"))
    price.set_value(np.array([7.0, 8.0]))
    assert inside(bandit, First)[1].draw("cost")[0].tolist() == [1, 2]
    bandit.add_arms(["c"], data={"price": [5.0]})
    assert inside(bandit, First)[1].draw("cost")[0].tolist() == [1, 2, 5]


@pytest.mark.parametrize("inference", ["auto", "smc"])
def test_the_documented_policy_has_the_chances_of_the_posterior(inference):
    bandit = bb.Bandit(trial(), SafeThompson("toxicity", 0.5), inference=inference, seed=0)
    bandit.learn(ROWS)
    # A dose is safe if slope × dose is at most 3.
    low, middle, high = stats.norm(0.8, 0.2**0.5).cdf([0, 3 / 4, 3 / 2])
    expected, error = [low + 1 - high, high - middle, middle - low], 4 * (0.25 / 1000) ** 0.5
    assert bandit.probabilities().to_numpy() == pytest.approx(expected, abs=error)
    arms = np.array([decision.arm for decision in bandit.select_many(2000)])
    assert (arms[:, None] == DOSES).mean(0) == pytest.approx(expected, abs=error)


class Shortlist(bb.Policy):
    """Draws through every kind of situation that it can reach."""

    needs = ("posterior",)

    def choose(self, situation, rng):
        every = situation.all_arms
        scores = (every.draw_scores() + every.draw()[0])[situation.positions]
        kept = scores.argsort()[-2:]
        some = situation.take(kept)
        return kept[some.best(some.draw_scores() + some.draw("response")[0], rng)]


@pytest.mark.parametrize("inference", ["auto", "smc"])
def test_looking_through_other_arms_changes_no_choice(inference):
    quiet = bb.Bandit(trial(), Shortlist(), inference=inference, seed=0)
    quiet.retire(2)
    watched, runs = copy.deepcopy(quiet), []
    assert watched.probabilities().to_numpy() == pytest.approx([0.5, 0.5], abs=0.07)
    for bandit in (quiet, watched):
        runs.append(play(bandit, 20, lambda _: {"response": 0, "pain": 0}, lambda _: {"age": 0}))
    assert runs[0] == runs[1]
