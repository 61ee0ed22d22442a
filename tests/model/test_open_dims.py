"""Labels that join a dimension as they are met."""

import copy
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandits as bb
from bayesbandits.inference.gaussian.core.blocks import BlockGaussian
from bayesbandits.inference.rewards import sample
from tests.support import assert_moments


def chain(stores=("north", "south")):
    with pm.Model(coords={"stores": stores}) as model:
        level = pm.Normal("level", pm.Normal("centre"), 0.5, dims="stores")
        lift = pm.Normal("lift") * pm.Data("offer", [0.0])
        pm.Normal("sales", level[pm.Data("store", np.array([0]))] + lift, 1, observed=[0.0])
    return model


def opened(stores=("north", "south")):
    return bb.RewardModel(chain(stores), {"offer": [0, 1]}, open_dims=["stores"])


@pytest.fixture(scope="module")
def model():
    return opened()


def assert_exact(bandit, *stores):
    """Compare with the Gaussian process on rows that the model amounts to."""
    rows = bandit.history().dropna(subset="sales")

    def covariance(a, b):
        same = np.equal.outer(a["store"].to_numpy(object), b["store"].to_numpy(object))
        return 1 + 0.25 * same + np.outer(a["offer"], b["offer"])

    for store in stores:
        new = pd.DataFrame({"store": store, "offer": [0, 1]})
        across = covariance(new, rows)
        gain = across @ np.linalg.inv(covariance(rows, rows) + np.diag(1 / rows["weight"]))
        sd = np.sqrt(np.diag(covariance(new, new) - gain @ across.T))
        summary = bandit.summary({"store": store})
        assert summary["mean"].to_numpy() == pytest.approx(gain @ rows["sales"], abs=0.02)
        assert summary["sd"].to_numpy() == pytest.approx(sd, rel=0.03)


def members(bandit):
    return bandit.posterior(8).posterior["stores"].values.tolist()


def play(bandit, stores):
    for store in stores:
        bandit.update(bandit.select({"store": store}), 4.0 * np.sin(sum(map(ord, str(store)))))


@pytest.mark.sweep("None")
@pytest.mark.parametrize("forgetting", [None, bb.Discount(0.9)])
def test_newcomers_are_learned_apart_with_late_outcomes_and_in_batches(model, forgetting):
    bandit = bb.Bandit(model, seed=0, forgetting=forgetting)
    late = bandit.select({"store": "east"})
    assert late.inputs["store"] == "east"
    play(bandit, ["north", "west", "west"])
    batch = bandit.select_many({"store": ["a", "b"] * 10})
    batch += bandit.select_many({"store": store} for store in ["c", "a"])
    for decision in batch:
        bandit.update(decision, 3.0 if decision.inputs["store"] == "a" else -2.0)
    bandit.learn({"store": ["d", "north"], "offer": [1, 0], "sales": [5.0, 1.0]})
    bandit.update(late, -4.0)
    bandit.correct(batch[0], {"store": "e", "sales": 3.0})
    assert_exact(bandit, "north", "south", "east", "west", *"abcde", "unseen")
    assert members(bandit) == ["north", "south", "east", "west", *"abcde"]
    assert members(bb.Bandit(model)) == ["north", "south"]


def test_a_spare_slot_is_taken_with_no_refit_and_a_copy_is_unaffected(model):
    bandit = bb.Bandit(model, seed=0)
    engine, other = bandit.engine, copy.deepcopy(bandit)
    bandit.select({"store": "east"})
    assert bandit.engine is engine
    assert members(other) == ["north", "south"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.select({"store": 1}), "must be a label like 'north'"),
        (lambda b: b.select({"store": ""}), "must be a label like"),
        (lambda b: b.select({"store": ["east"]}), "must be a label like"),
        (lambda b: b.select({"store": "east", "rain": 1}), "rain"),
        (lambda b: b.select_many([{"store": "east"}, {}]), "row 1"),
        (lambda b: b.select({"store": "east"}, id=1.5), "id must be"),
        (lambda b: b.select_many([{"store": "east"}, {"store": "south"}], together=True), "same"),
        (
            lambda b: b.update(b.select({"store": "south"}), {"store": "east", "sales": 1}),
            "already",
        ),
        (lambda b: b.update("nobody", {"store": "east", "sales": 1}), "not a decision"),
        (lambda b: b.learn({"store": ["east"], "offer": [0], "sales": ["x"]}), "sales"),
        (lambda b: b.learn({"store": ["east", None], "offer": [0, 0], "sales": [1, 1]}), "missing"),
    ],
)
def test_nobody_joins_by_a_bad_call(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(bandit := bb.Bandit(model))
    assert members(bandit) == ["north", "south"]


def test_numbers_are_labels_and_never_positions(tmp_path):
    model, long = opened([1, 0]), 2**60 + 1
    assert model.rows["store"].tolist() == [1]
    bandit = bb.Bandit(model, seed=0, propensities=True)
    play(bandit, [0, 2, long, 0, np.int64(2), 1] * 5)
    assert members(bandit) == [1, 0, 2, long]
    assert_exact(bandit, 0, 1, 2, long, long + 1)
    bandit.history().to_csv(tmp_path / "log.csv")
    (other := bb.Bandit(model)).learn(pd.read_csv(tmp_path / "log.csv"))
    assert other.history()["store"].tolist() == bandit.history()["store"].tolist()


@pytest.mark.slow
def test_members_outlive_saving_and_a_change_of_model(model, tmp_path):
    bandit = bb.Bandit(model, seed=0)
    for stores in ["east"], ["a", "b", "c", "east"]:
        play(bandit, stores)
        bandit.save(tmp_path / "stores.bandit")
        loaded = bb.Bandit.load(tmp_path / "stores.bandit", model)
        requests = [{"store": "east"}] * 12
        assert [d.arm for d in loaded.select_many(requests)] == [
            d.arm for d in bandit.select_many(requests)
        ]
    reordered = opened(["b", "south"])
    bandit.set_model(reordered)
    for each in bandit, bb.Bandit.load(tmp_path / "stores.bandit", reordered, refit=True):
        assert_exact(each, "east", "b", "c", "unseen")
    with pytest.raises(ValueError, match="'b', which the model lacks"):
        bandit.set_model(bb.RewardModel(chain(), {"offer": [0, 1]}))


@pytest.mark.slow
def test_workers_agree_on_who_has_which_slot(model, tmp_path):
    path = tmp_path / "stores.db"
    workers = [bb.Bandit(model, seed=seed, journal=path) for seed in range(2)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(play, [*workers, workers[0]], ["abcdab", "dcefga", "gahbic"]))
    workers[1].update(workers[0].select({"store": "j"}).id, 2.0)
    workers.append(bb.Bandit(model, journal=path))
    for worker in workers:
        assert members(worker) == members(workers[0])
        assert sorted(worker.history()["store"]) == sorted("abcdabdcefgagahbicj")
        assert_exact(worker, "a", "g", "j", "unseen")
    with closing(sqlite3.connect(path)) as database:
        kinds = [kind for (kind,) in database.execute("select kind from bayesbandits_events")]
    assert (kinds.count("members"), kinds.count("arms")) == (7, 3)


def test_new_products_come_as_arms_or_as_candidates():
    arms = {"store": ["north", "east"]}
    bandit = bb.Bandit(bb.RewardModel(chain(), arms, open_dims="stores"), seed=0)
    bandit.add_arms(["west"])
    today = pd.DataFrame({"store": ["pop-up"]}, ["guest"])
    bandit.update(bandit.select({"offer": 0}, available=today), 2.25)
    assert members(bandit) == ["north", "south", "east", "west", "pop-up"]
    # The centre has variance 1 of the row's 2.25, and the store itself 0.25 more.
    assert bandit.summary({"offer": 0})["mean"].tolist() == pytest.approx([1] * 3, abs=0.02)
    assert bandit.summary({"offer": 0}, available=today)["mean"].item() == pytest.approx(1.25, 0.02)


def test_a_log_and_a_simulation_speak_in_labels():
    model = opened([1, 0])
    bandit, rng = bb.Bandit(model, seed=0), np.random.default_rng(0)
    log = {"store": rng.choice([0, 7], 200), "offer": rng.integers(2, size=200)}
    log |= {"sales": log["offer"] * 1.0, "propensity": np.full(200, 0.5)}
    assert bb.evaluate(bandit, log, bounds=(-99, 99)).loc["snips", "estimate"] == pytest.approx(
        0.5, abs=0.12
    )
    assert members(bandit) == [1, 0]
    seen = set()

    class Watcher(bb.Policy):
        def choose(self, situation, rng):
            seen.add(situation.context["store"])
            return 0

    theta = {"centre": 0, "lift": 1, "level": [0, 1]}
    world = bb.Environment.from_model(model, theta, contexts={"store": [0]})
    bandits = {"watcher": bb.Bandit(model, Watcher(), floor=0.01)}
    bb.simulate(world, bandits, horizon=5, runs=2, n_jobs=1, progress=False)
    assert seen == {1}  # the position of the label 0


@pytest.mark.parametrize(
    ("level", "message"),
    [
        (lambda: pm.ZeroSumNormal("level", dims="stores"), "prior of 'level' changes"),
        (lambda: (z := pm.Normal("z", dims="stores")) - z.mean(), "likelihood of 'y' changes"),
        (lambda: pm.Normal("level", shape=2), "no input indexes it"),
        (lambda: pm.Normal("w") * pm.Data("area", [1.0, 2], dims="stores"), "no entry in 'area'"),
        (
            lambda: (z := pm.Normal("z", dims="stores"), pm.Potential("p", -(z**2)))[0],
            "'p' changes",
        ),
    ],
)
def test_members_must_be_independent_draws_from_a_population(level, message):
    with pm.Model(coords={"stores": ["north", "south"]}) as model:
        pm.Normal("y", level()[pm.Data("store", np.array([0]))], 1, observed=[0.0])
    with pytest.raises(bb.ModelError, match=message):
        bb.RewardModel(model, {"store": ["north"]}, open_dims=["stores"])


def test_a_numpy_string_is_a_label():
    with pm.Model(coords={"stores": ["FR", "DE"]}) as shops:
        level = pm.Normal("mu", dims="stores")[pm.Data("store", np.array([0]))]
        pm.Normal("y", level + pm.Data("offer", [0.0]), 1, observed=[0.0])
    bandit = bb.Bandit(bb.RewardModel(shops, {"offer": [0, 1]}, open_dims=["stores"]))
    for store in np.array(["DE", "US"]):
        bandit.select({"store": store})
    assert bandit.history()["store"].tolist() == ["DE", "US"]
    assert bb.Bandit(bb.bernoulli_model(["A"])).select(available=[np.str_("A")]).arm == "A"


def test_among_many_members_a_decision_draws_only_the_weights_that_it_reads(model, monkeypatch):
    bandit, rng, size = bb.Bandit(model, seed=0), np.random.default_rng(0), 450
    stores, offers = ["north", "south", *map(str, range(size - 2))], np.arange(size) % 2
    sales = rng.normal(offers)
    bandit.learn({"store": stores, "offer": offers, "sales": sales})
    # The rewards of the first store under each offer, given one row of each store.
    prior = 1 + 0.25 * np.eye(size) + np.outer(offers, offers)
    across = 1 + 0.25 * np.eye(size)[0] + np.outer([0, 1], offers)
    gain = np.linalg.solve(prior + np.eye(size), across.T).T
    covariance = 1.25 + np.diag([0, 1]) - gain @ across.T
    monkeypatch.delattr(BlockGaussian, "normals")  # which draws all the weights
    rows, engine = ({"store": np.zeros(2, int), "offer": np.array([0.0, 1])}, 2), bandit.engine
    both = np.array([[1, 0], [-1, 1]])
    sds = np.sqrt(np.diag(both @ covariance @ both.T))
    singly = np.array([engine.draw_rewards(*rows) for _ in range(2000)])
    for rewards in singly, sample(engine, *rows, rng, 2000)[0]:
        assert_moments(rewards @ both.T, both @ gain @ sales, sds, 2000)
