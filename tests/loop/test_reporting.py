"""Outcomes in bulk, the caller's ids, cancelling, other arms played, and the clock."""

from datetime import UTC, datetime, timedelta
from io import StringIO

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb
from tests import problems
from tests.setups import SETUPS

AB = ["A", "B"]


@pytest.fixture(params=["memory", "journal", "background"])
def opened(request, tmp_path):
    """Make a bandit, and give a function that returns it as a restart would find it."""

    def make(model=None, *given, **settings):
        model, path = model or bb.bernoulli_model(AB), tmp_path / "stored"
        if request.param == "journal":
            settings["journal"] = path
        bandit = bb.Bandit(
            model, *given, seed=0, background=request.param == "background", **settings
        )

        def restarted():
            if request.param == "journal":
                return bb.Bandit(model, *given, **settings)
            bandit.save(path)
            return bb.Bandit.load(path, model)

        return bandit, restarted

    return make


def means(bandit):
    return pytest.approx(bandit.summary()["mean"].tolist(), abs=0.006)


@pytest.mark.parametrize(
    "name", ["conjugate", "gaussian", "discount", "window", "expiry", "own-policy", "ucb"]
)
def test_update_many_is_a_loop_of_updates(name):
    build, settings, outcome, context = SETUPS[name]
    one, many = (bb.Bandit(build(), seed=0, **settings) for _ in range(2))
    order = np.random.default_rng(0).permutation(40)[:35].tolist()
    for bandit in one, many:
        decisions = [bandit.select(context and context(t)) for t in range(40)]
        bandit.update(decisions[order[0]], outcome(order[0]))
        if bandit is many:
            bandit.update_many(
                [decisions[t] for t in order * 2][:37], [*map(outcome, order * 2)][:37]
            )
        for t in order if bandit is one else ():
            bandit.update(decisions[t], outcome(t))
    pd.testing.assert_frame_equal(*(b.history().drop(columns=["id", "time"]) for b in (one, many)))
    where = context and context(0)
    pd.testing.assert_frame_equal(one.summary(where), many.summary(where), atol=0.02)
    if statistics := one._loop.updater.agent.statistics:
        np.testing.assert_allclose(statistics.pending, many._loop.updater.agent.statistics.pending)


def test_update_many_takes_tables_and_partial_reports(opened):
    bandit, restarted = opened(problems.two_outcomes().model)
    ids = [decision.id for decision in bandit.select_many(3, available=[0])]
    bandit.update_many(ids[:2], pd.DataFrame({"bought": [1, 0], "basket": [2.0, np.nan]}))
    bandit.update_many(ids[1:], [{"basket": 4.0}, {"bought": 1, "basket": 2.0}])
    for each in bandit, restarted():
        assert each.history()["basket"].tolist() == [2, 4, 2]
        assert each.summary().loc[0, "mean"] == pytest.approx(3 / 5 * 8 / 4, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, d: b.update_many(d[1:], [1, 7]), "row 1 is 7"),
        (lambda b, d: b.update_many(d, [0, 1, 1]), "row 0.*already 1"),
        (lambda b, d: b.update_many(d, [1, 1]), "2 outcomes for 3"),
        (lambda b, d: b.update_many([d[1], d[1]], [0, 1]), "different"),
        (lambda b, d: b.update_many([d[1].id, "abc-2"], [0, 1]), "'abc-2' is not a decision"),
        (lambda b, d: b.update_many(d[1:], [1, None]), "row 1"),
        (lambda b, d: b.update_many(d[1].id, [1]), "list of decisions"),
        (lambda b, d: b.cancel(d[0]), "has an outcome"),
        (lambda b, d: b.update(d[0], 1, played="B"), "has an outcome"),
        (lambda b, d: b.update(d[1], 1, played="C"), "unknown arm 'C'"),
        (lambda b, d: b.update(d[1], 7, played="B"), "outside"),
        (lambda b, d: b.update(d[1], 1, at="noon"), "must be a datetime"),
        (
            lambda b, d: b.update(d[1], 1, at=datetime(2001, 1, 1, tzinfo=UTC)),
            "before the decision",
        ),
        (lambda b, d: b.select(id=1.5), "text or a whole number"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    bandit = bb.Bandit(bb.bernoulli_model(AB))
    decisions = bandit.select_many(3, available=["A"])
    bandit.update(decisions[0], 1)
    before = bandit.history()
    with pytest.raises(ValueError, match=message):
        call(bandit, decisions)
    pd.testing.assert_frame_equal(bandit.history(), before)
    assert means(bandit) == [2 / 3, 1 / 2]


def test_own_ids(opened):
    bandit, restarted = opened()
    first = bandit.select(id="order-17", available=["B"])
    bandit.select(id=18, available=["A"])
    bandit.update_many(["order-17", 18], [1, 0])
    for each in bandit, restarted(), bandit.as_of(2):
        again = each.select(id="order-17")
        assert (again, again.arm, again.inputs) == (first, "B", first.inputs)
        assert each.history()["id"].tolist() == ["order-17", 18]
        assert means(each) == [1 / 3, 2 / 3]


def test_two_workers_that_race_for_an_id_share_one_decision(tmp_path, monkeypatch):
    one, other = (bb.Bandit(bb.bernoulli_model(AB), journal=tmp_path / "ads.db") for _ in range(2))
    commit = one._loop.log.commit

    def overtaken(*given):
        other.select(id="x", available=["B"])
        commit(*given)

    monkeypatch.setattr(one._loop.log, "commit", overtaken)
    assert one.select(id="x", available=["A"]).arm == "B"
    assert len(other.history()) == 1


def test_a_cancelled_decision_counts_for_nothing(opened):
    bandit, restarted = opened(None, bb.UCB(), expiry=bb.Expiry(outcome=0, rounds=3))
    expired, early, *_ = bandit.select_many(2, available=["A"])
    bandit.cancel(early)
    bandit.select_many(3, available=["B"])
    assert means(bandit) == [1 / 3, 1 / 2]
    bandit.cancel(expired), bandit.cancel(expired)
    for each in bandit, restarted():
        assert each.history()["status"].tolist() == ["cancelled"] * 2 + ["pending"] * 3
        assert means(each) == [1 / 2, 1 / 2]
        assert each._loop.updater.agent.statistics.pending[:2].tolist() == [0, 3]
        with pytest.raises(ValueError, match="was cancelled"):
            each.update(early, 1)
    (copy := bb.Bandit(bb.bernoulli_model(AB))).learn(bandit.history())
    assert len(copy.history()) == 0


def test_another_arm_was_played(opened):
    bandit, restarted = opened(None, bb.UCB(), propensities=True)
    decision = bandit.select(available=["A"])
    for _ in range(2):
        bandit.update(decision, 1, played="B")
    for each in bandit, restarted():
        row = each.history().loc[1]
        assert (row["arm"], row["arm_index"], row["available"]) == ("B", 1, ("A",))
        assert np.isnan(row["propensity"])
        assert means(each) == [1 / 2, 2 / 3]
        assert not each._loop.updater.agent.statistics.pending.any()


def test_an_outcomes_time_is_kept(opened):
    bandit, restarted = opened()
    first, *others = bandit.select_many(3)
    times = [datetime.now(UTC) + timedelta(seconds=seconds) for seconds in range(3)]
    bandit.update(first, 1, at=times[0])
    bandit.update_many(others, [1, 0], at=times[1:])
    gaps = restarted().history()["outcome_time"] - pd.Series(times, [1, 2, 3])
    assert gaps.abs().max() < timedelta(milliseconds=1)


@pytest.mark.parametrize(
    ("forgetting", "weight"), [(bb.Discount(half_life=3600), 0.25), (bb.Window(seconds=3600), 0)]
)
def test_forgetting_by_the_clock(forgetting, weight, clock):
    bandit = bb.Bandit(bb.bernoulli_model(AB), forgetting=forgetting, seed=0)
    bandit.learn({"arm": ["A"] * 4, "reward": [1] * 4})
    bandit.update_many(bandit.select_many(8, available=["A"]), [1] * 8)
    clock[0] += 7200
    bandit.update(bandit.select(available=["A"]), 0)
    assert bandit.history()["weight"].tolist() == [weight] * 12 + [1]
    mean = (1 + 12 * weight) / (3 + 12 * weight)
    assert means(bandit) == [mean, 0.5]
    assert bandit.probabilities()["A"] == pytest.approx(mean, abs=0.01)  # against a uniform arm


@pytest.mark.parametrize("through_csv", [False, True])
@pytest.mark.parametrize(
    ("forgetting", "weight"), [(bb.Discount(half_life=3600), 0.25), (bb.Window(seconds=3600), 0)]
)
def test_a_learned_history_keeps_its_ages(forgetting, weight, through_csv, opened, clock):
    old = bb.Bandit(bb.bernoulli_model(AB), seed=0)
    old.learn({"arm": ["A"] * 2, "reward": [1] * 2})
    old.cancel(old.select())
    old.update_many(old.select_many(6, available=["A"]), [1] * 6)
    clock[0] += 7200
    old.update(old.select(available=["A"]), 0)
    old.learn({"arm": ["B"], "reward": [1]})
    table = pd.read_csv(StringIO(old.history().to_csv())) if through_csv else old.history()
    bandit, restarted = opened(forgetting=forgetting)
    with pytest.raises(ValueError, match=r"'time' in row \d is not a time"):
        bandit.learn(table.assign(time=10**12))
    bandit.learn(table)
    mean = (1 + 8 * weight) / (3 + 8 * weight)
    square = mean * (2 + 8 * weight) / (4 + 8 * weight)  # the chance of beating a Beta(2, 1)
    assert bandit.probabilities()["A"] == pytest.approx(square, abs=0.01)
    heir = bb.Bandit(bb.bernoulli_model(AB), forgetting=forgetting)
    heir.learn(bandit.history())
    for each in bandit, restarted(), heir:
        assert each.history()["weight"].tolist() == [weight] * 8 + [1, 1]
        assert means(each) == [mean, 2 / 3]


@pytest.mark.parametrize(
    "settings",
    [
        {"forgetting": bb.Discount(half_life=60)},
        {"forgetting": bb.Window(seconds=60)},
        {"delay": bb.Delay(seconds=600)},
    ],
)
def test_an_earlier_round_has_the_ages_that_it_had(settings, clock):
    bandit = bb.Bandit(bb.bernoulli_model(AB), seed=0, **settings)
    decisions = bandit.select_many(40, available=["A"])
    clock[0] += 30
    bandit.update_many(decisions[:3], [1] * 3)
    history, mean = bandit.history(), bandit.summary().loc["A", "mean"]
    bandit.select()
    clock[0] += 86400
    bandit.update(decisions[3], 1)
    earlier = bandit.as_of(40)
    assert earlier.summary().loc["A", "mean"] == pytest.approx(mean, abs=0.03)
    pd.testing.assert_frame_equal(earlier.history(), history)


def test_extra_fields_are_refused_unless_ignored():
    context, model = {"x": [1.0], "browser": "lynx"}, bb.linear_model(2, n_features=1)
    with pytest.raises(ValueError, match="'browser'"):
        bb.Bandit(model).select(context)
    bandit = bb.Bandit(model, ignore_extra=True)
    assert set(bandit.select(context).inputs) == {"arm_index", "x"}
    assert len(many := bandit.select_many(pd.DataFrame([context] * 20))) == 20
    assert set(many[0].inputs) == {"arm_index", "x"}
    assert len(bandit.summary(context)) == bandit.predict(context=context).sizes["arm"] == 2


def test_what_was_played_can_be_said_before_any_outcome(tmp_path):
    model = bb.bernoulli_model(["A", "B"])
    settings = {"expiry": bb.Expiry(outcome=0, rounds=2), "journal": tmp_path / "shop.db"}
    bandit, other = bb.Bandit(model, **settings), bb.Bandit(model, **settings)
    silent, buyer = bandit.select_many(2, available=["A"])
    bandit.update(silent, None, played="B")
    with pytest.warns(UserWarning, match="silent decisions stay"):
        bandit.update(buyer, 1, played="B")
    bandit.select(available=["A"])
    for worker in bandit, other, bb.Bandit(model, **settings):
        assert worker.history()["arm"].tolist() == ["B", "B", "A"]
        assert worker.summary()["pulls"].tolist() == [0, 2]


def test_times_in_another_order_and_odd_values_are_refused():
    bandit = bb.Bandit(bb.bernoulli_model(2))
    ids = [decision.id for decision in bandit.select_many(2)]
    for call, cause in [
        (lambda: bandit.update_many(ids, [1, 1], at=pd.Series([2e9, 1e9], ids[::-1])), "order"),
        (lambda: bandit.update_many(ids, [1, 10**400]), "too large"),
        (lambda: bandit.update_many(np.array(5), [1]), "list of decisions"),
        (lambda: bandit.update(ids[0], 1, played=(0, [1])), "unknown arm"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert bandit.summary()["pulls"].sum() == 0
