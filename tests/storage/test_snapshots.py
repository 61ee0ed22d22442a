"""Saving and loading."""

import datetime
import json
import pickle
import resource
import subprocess
import sys
import zipfile
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesbandits as bb
from bayesbandits.storage import snapshot
from bayesbandits.storage.values import json_reader, to_json
from tests.setups import SETUPS, Sticky, pooled_ads, run
from tests.support import assert_moments, draws_of, index

RESUME = """
import json, sys
import bayesbandits as bb, bayesbandits.bandit
from tests.setups import HOLDS_CODE, SETUPS, run
bb.bandit.Loop.restore = None  # a refit could make the same choices by luck
choices = {}
for name in sys.argv[2:]:
    model, settings, *_ = SETUPS[name]
    policy = settings["policy"] if name in HOLDS_CODE else None
    bandit = bb.Bandit.load(f"{sys.argv[1]}/{name}", model(), policy=policy)
    choices[name] = run(bandit, name, 100, 200)
print(json.dumps(choices))
"""


FEW = ["conjugate", "smc", "own-policy", "propensities", "expiry", "discount"]
REST = [name for name in SETUPS if name not in FEW]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", [pytest.param(FEW, id="few"), pytest.param(REST, id="rest", marks=pytest.mark.study)]
)
def test_every_policy_and_engine_resumes_exactly_in_a_new_process(names, tmp_path):
    straight = {}
    for name in names:
        model, settings, *_ = SETUPS[name]
        bandit = bb.Bandit(model(), **settings, seed=0)
        run(bandit, name, 0, 100)
        bandit.save(tmp_path / name)
        straight[name] = run(bandit, name, 100, 200)
    command = [sys.executable, "-W", "error::UserWarning", "-c", RESUME, tmp_path, *names]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert result.returncode == 0, result.stderr
    resumed = json.loads(result.stdout)
    assert [name for name in names if resumed[name] != straight[name]] == []


@pytest.mark.parametrize("name", ["conjugate", "smc", "discount", "ucb", "propensities"])
def test_saving_changes_no_choice(name, tmp_path):
    model, settings, *_ = SETUPS[name]
    saver, other = (bb.Bandit(model(), **settings, seed=0) for _ in range(2))
    assert run(saver, name, 0, 20) == run(other, name, 0, 20)
    saver.save(tmp_path / "b")
    assert run(saver, name, 20, 60) == run(other, name, 20, 60)


@pytest.fixture
def saved(tmp_path):
    bandit = bb.Bandit(bb.bernoulli_model(["A", "B"]), seed=0)
    bandit.learn({"arm": ["A", "A"], "reward": [1, 0], "n": [7, 3]}, count="n")
    bandit.select()
    bandit.save(tmp_path / "ads.bandit")
    return bandit, tmp_path / "ads.bandit"


def test_another_release_refits_from_the_history(saved, monkeypatch):
    bandit, path = saved
    monkeypatch.setattr(snapshot, "_source", lambda: "a later release")
    monkeypatch.setattr(snapshot, "read_state", None)
    loaded = bb.Bandit.load(path, bb.bernoulli_model(["A", "B"]))
    pd.testing.assert_frame_equal(loaded.history(), bandit.history())
    assert_moments(draws_of(loaded, "p")[:, 0], 8 / 12, np.sqrt(32 / 144 / 13))


def test_loading_runs_no_pickle(saved, monkeypatch):
    model = bb.bernoulli_model(["A", "B"])
    with zipfile.ZipFile(saved[1]) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                assert json.load(member) if name == "bandit.json" else np.load(member).dtype != "O"
    monkeypatch.setattr(pickle, "load", None)
    monkeypatch.setattr(pickle, "loads", None)
    assert bb.Bandit.load(saved[1], model).summary()["pulls"].tolist() == [10, 0]


@pytest.mark.parametrize("name", ["conjugate", "smc", "propensities", "tree", "own-policy"])
def test_workers_get_their_own_streams_and_ids(name, tmp_path):
    build, settings, _, context = SETUPS[name]
    model = build()
    bandit = bb.Bandit(model, **settings, seed=0)
    run(bandit, name, 0, 8)
    bandit.save(tmp_path / "b")
    policy = settings.get("policy")
    workers = [
        bb.Bandit.load(tmp_path / "b", model, policy=policy, seed=seed) for seed in (1, 1, 2)
    ]
    made = [[worker.select(context and context(0)) for _ in range(20)] for worker in workers]
    arms = [[decision.arm for decision in decisions] for decisions in made]
    assert arms[0] == arms[1] != arms[2]
    assert len({decision.id for decisions in made for decision in decisions}) == 60
    with pytest.raises(ValueError, match="not a decision of this bandit"):
        workers[0].update(made[1][0], 1)


def dose_model(sd=0.5, top=2, cost=0.004, doses=(0, 5, 10), kink=1e6, penalty=0, **options):
    with pm.Model() as model:
        dose = pm.math.minimum(pm.Data("dose", [0.0]), kink)
        slope = pm.HalfNormal("slope", top)
        pm.LogNormal("response", slope * dose, sd, observed=[0.0])
        pm.Deterministic("utility", slope * dose - cost * dose)
        if penalty:
            pm.Potential("penalty", -penalty * slope)
    return bb.RewardModel(model, {"dose": list(doses)}, "utility", **options)


@pytest.mark.sweep("change0-*", "change1-*", "change4-*")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sd": 0.6}, ": the likelihood of 'response' differs. "),
        ({"top": 3}, ": the prior of 'slope' differs. "),
        ({"cost": 0.005}, ": the reward differs. "),
        ({"penalty": 1}, ": the sum of the Potentials differs. "),
        ({"doses": (0, 5, 20)}, "the arms 10 are missing; the arms 20 are new"),
        ({"doses": (10, 5, 0)}, "another order"),
        ({"minimize": True}, "the goal was to maximise and is to minimise"),
    ],
)
def test_a_model_that_differs_is_told_how(change, message, tmp_path):
    bandit = bb.Bandit(dose_model(), seed=0)
    bandit.learn({"dose": [5], "response": [2.0]})
    bandit.save(tmp_path / "b")
    with pytest.raises(bb.ModelError, match=message):
        bb.Bandit.load(tmp_path / "b", dose_model(**change))
    assert len(bb.Bandit.load(tmp_path / "b", dose_model(**change), refit=True).history()) == 1


def test_a_change_that_no_probe_reaches_still_gives_the_right_posterior(tmp_path):
    bandit = bb.Bandit(dose_model(), seed=0)
    bandit.learn({"dose": [1000.0], "response": [np.exp(100)]})
    bandit.save(tmp_path / "b")
    loaded = bb.Bandit.load(tmp_path / "b", dose_model(kink=100))
    assert_moments(draws_of(loaded, "slope"), 1, 0.005)


def test_other_kinds_of_model_are_told_apart(saved):
    with pytest.raises(bb.ModelError, match="the parameter 'p' is missing"):
        bb.Bandit.load(saved[1], ["A", "B"])
    with pytest.raises(bb.ModelError, match="the prior of 'p' differs"):
        bb.Bandit.load(saved[1], bb.bernoulli_model(["A", "B"], alpha=2))


@pytest.mark.slow
def test_added_and_retired_arms_come_from_the_file(tmp_path):
    bandit = bb.Bandit(pooled_ads(3), seed=0)
    bandit.add_arms(["ad3"])
    bandit.retire("ad0")
    pending = bandit.select(available=["ad3"])
    bandit.save(tmp_path / "b")
    expected = [decision.arm for decision in bandit.select_many(30)]
    for model in pooled_ads(3), pooled_ads(4):  # the user may have added it to the code too
        loaded = bb.Bandit.load(tmp_path / "b", model)
        assert [decision.arm for decision in loaded.select_many(30)] == expected
        loaded.update(pending.id, 1)
        loaded.add_arms(["ad4"])
        loaded.save(tmp_path / "c")
        pulls = bb.Bandit.load(tmp_path / "c", pooled_ads(3)).summary()["pulls"]
        assert pulls.to_dict() == {"ad1": 0, "ad2": 0, "ad3": 1, "ad4": 0}


def test_a_cut_or_damaged_file_is_refused_or_unharmed(tmp_path):
    path, rng = tmp_path / "b", np.random.default_rng(0)
    model, verdicts = bb.RewardModel(*coins()), Counter()
    bandit = bb.Bandit(model, seed=0)
    bandit.update(bandit.select(), 1)
    bandit.save(path)
    whole = path.read_bytes()
    for position in rng.integers(len(whole), size=150).tolist():
        path.write_bytes(whole[:position])
        with pytest.raises(ValueError, match="cut short or damaged"):
            bb.Bandit.load(path, model)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            loaded = bb.Bandit.load(path, model)
        except ValueError as error:
            verdicts["cut short or damaged" in str(error)] += 1
        else:  # zip keeps some bytes that mean nothing
            pd.testing.assert_frame_equal(loaded.history(), bandit.history())
    assert verdicts[True] > 75
    assert not verdicts[False]


def coins():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=2)[index()], observed=[0])
    return model, {"arm": [0, 1]}


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "b", "w") as archive:
        archive.writestr("bandit.json", '{"bayesbandits_format": 99}')
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        bb.Bandit.load(tmp_path / "b", ["A"])


def test_a_full_disk_leaves_the_old_file_whole(saved):
    bandit, path = saved
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    bandit.learn({"arm": ["B"] * 10_000, "reward": [1] * 10_000})
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            bandit.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_policy_of_ones_own_must_be_passed_and_may_change(tmp_path):
    bandit = bb.Bandit(["A"], Sticky(patience=3), seed=0)
    bandit.learn({"arm": ["A"] * 5, "reward": range(5)})
    bandit.save(tmp_path / "b")
    with pytest.raises(ValueError, match=r"uses Sticky.*policy="):
        bb.Bandit.load(tmp_path / "b", ["A"])
    loaded = bb.Bandit.load(tmp_path / "b", ["A"], policy=Sticky(patience=4))
    assert loaded._loop.updater.agent.policy.recent == {"A": [1, 2, 3, 4]}


def test_a_policy_that_is_not_plain_data_warns_and_relearns(tmp_path):
    policy = Sticky()
    policy.table = pd.DataFrame()
    bandit = bb.Bandit(["A"], policy, seed=0)
    bandit.learn({"arm": ["A"], "reward": [2]})
    with pytest.warns(UserWarning, match="holds a DataFrame"):
        bandit.save(tmp_path / "b")
    loaded = bb.Bandit.load(tmp_path / "b", ["A"], policy=policy)
    assert loaded._loop.updater.agent.policy.recent == {"A": [2]}


def test_wide_contexts_and_passing_candidates_are_kept(tmp_path):
    with pm.Model() as linear:
        x = pm.Data("x", np.zeros((1, 300)))
        pm.Normal("y", x @ pm.Normal("w", shape=300), 1, observed=[0.0])
    model = bb.RewardModel(linear, {"x": np.eye(300)[:2]})
    bandit = bb.Bandit(model, seed=0)
    today = pd.DataFrame({"x": [np.eye(300)[7]]}, index=[("story", 7)])
    decision = bandit.select(available=today)
    bandit.save(tmp_path / "b")
    loaded = bb.Bandit.load(tmp_path / "b", model)
    loaded.update(decision.id, 4.0)
    assert loaded.history()["arm"].tolist() == [("story", 7)]
    assert_moments(draws_of(loaded, "w")[:, 7], 2, 0.5**0.5)


def test_a_label_that_is_not_data_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match="cannot be stored as data"):
        bb.Bandit(bb.bernoulli_model([object()])).save(tmp_path / "b")
    assert not list(tmp_path.iterdir())


LABELS = st.recursive(
    st.one_of(
        *(st.text(), st.integers(), st.floats(allow_nan=False), st.booleans(), st.binary()),
        *(st.dates(), st.uuids(), st.just(Decimal("9.90")), st.just(pd.Interval(0, 1.5))),
        st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2200, 1, 1)),
        st.sampled_from(["$tuple", pd.Timedelta(1), pd.Timestamp("2026-03-01", tz="Europe/Paris")]),
    ),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(LABELS, LABELS, max_size=3))
def test_labels_survive_as_json(labels):
    assert json_reader()(to_json(labels)) == labels


def test_a_journal_or_a_folder_is_not_taken_for_a_saved_bandit(tmp_path):
    model, path = bb.bernoulli_model(2), tmp_path / "ads.db"
    bandit = bb.Bandit(model, journal=path)
    bandit.update(bandit.select(), 1)
    for wrong, message in (path, "is a database"), (tmp_path, "is a folder"), (None, "name a file"):
        with pytest.raises(ValueError, match=message):
            bandit.save(wrong)
        with pytest.raises(ValueError, match=message):
            bb.Bandit.load(wrong, model)
    assert len(bb.Bandit(model, journal=path).history()) == 1


def test_text_does_not_pass_for_consent_to_refit(tmp_path):
    with pytest.raises(ValueError, match="refit must be True or False"):
        bb.Journal(tmp_path / "ads.db", refit="no")
    with pytest.raises(ValueError, match="refit must be True or False"):
        bb.Bandit.load(tmp_path / "ads", ["A"], refit="no")
