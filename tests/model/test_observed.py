"""Transforms in `observed=`, columns that name constants, and rows beyond an HSGP's boundary."""

import shutil
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import bayesbandits as bb
from bayesbandits.cli.logs.columns import LogFile
from bayesbandits.cli.logs.tables import read_for_model
from tests.support import assert_moments, draws_of, index

FIXTURES = Path(__file__).parents[1] / "fixtures"


def shop(observed=lambda sales: (sales - 100) / 10, noise=lambda: 1):
    with pm.Model() as model:
        mean = pm.Normal("level", shape=2)[index("offer")]
        pm.Normal("y", mean, noise(), observed=observed(pm.Data("sales", [100])))
    return bb.RewardModel(model, {"offer": [0, 1]})


def test_the_transform_applies_wherever_the_data_is_named(tmp_path):
    expiry = bb.Expiry(rounds=1, outcome={"sales": 90})
    bandit = bb.Bandit(shop(), expiry=expiry, seed=0, journal=tmp_path / "shop.db")
    bandit.learn({"offer": [0, 1], "sales": [120.5, 140]})
    bandit.update(first := bandit.select(available=[0]), {"sales": 1000})
    bandit.correct(first, {"sales": 130})
    bandit.select(available=[1])
    bandit.update(bandit.select(available=[0]), {"y": 1.0})
    bandit.update(bandit.select(available=[1]), pd.Series({"sales": 100}))
    assert bandit.history()["y"].tolist() == [2.05, 4, 3, -1, 1, 0]
    assert_moments(draws_of(bandit, "level"), [6.05 / 4, 3 / 4], 0.5)


def test_a_bare_number_is_refused_until_it_is_named():
    bandit = bb.Bandit(shop(), seed=0)
    first, second = bandit.select_many(2)
    bandit.update(done := bandit.select(), {"y": 0.5})
    for call in (
        lambda: bandit.update(first, 120),
        lambda: bandit.update_many([first, second], [120, 130]),
        lambda: bandit.correct(done, 120),
        lambda: bb.Bandit(shop(), expiry=bb.Expiry(outcome=0, rounds=1)),
    ):
        with pytest.raises(ValueError, match=r"{'sales': ...} before .* {'y': ...} after"):
            call()
    assert bandit.history()["status"].tolist() == ["pending", "pending", "observed"]
    bandit.update(first, {"sales": 120})
    bandit.update_many([second], {"y": [3.0]})
    assert bandit.history()["y"].tolist() == [2, 3, 0.5]


def test_a_file_keeps_the_scale_of_its_expirys_bare_number():
    bandit = bb.Bandit.load(FIXTURES / "format2_bare_expiry.bandit", shop())
    bandit.select()
    assert bandit.history()["y"].tolist()[:2] == [4, -1]


def test_a_transform_may_read_an_input():
    visits = lambda: pm.Data("visits", [1.0]) ** -0.5  # noqa: E731
    model = shop(lambda sales: sales / pm.modelcontext(None)["visits"], visits)
    bandit = bb.Bandit(model, seed=0)
    bandit.update(bandit.select({"visits": 4}), {"sales": 6})
    bandit.update(bandit.select(), {"sales": 6, "visits": 3})
    with pytest.raises(ValueError, match="give 'visits' too"):
        bandit.update(bandit.select(), {"sales": 6})
    assert bandit.history()["y"].tolist()[:2] == [1.5, 2]


def test_a_transform_may_look_up_a_table():
    bandit = bb.Bandit(shop(lambda sales: pt.constant(np.arange(101) / 4)[sales]), seed=0)
    bandit.learn({"offer": [0], "sales": [6]})
    with pytest.raises(ValueError, match="from 0 to 100"):
        bandit.learn({"offer": [0], "sales": [-1]})
    assert bandit.history()["y"].tolist() == [1.5]


@pytest.mark.parametrize(
    ("observed", "sales", "message"),
    [
        (pt.log, -1, r"'sales' in row 1 makes 'y' \[?nan"),
        (pt.log, "many", "'sales' in row 1 is the text"),
        (pt.log, None, "in row 1 is missing"),
        (lambda sales: sales - sales.mean(), 3, "all the rows of 'sales' together"),
        (lambda sales: sales / sales.shape[0], 3, "all the rows of 'sales' together"),
    ],
)
def test_what_cannot_be_transformed_is_refused(observed, sales, message):
    bandit = bb.Bandit(shop(observed), seed=0)
    with pytest.raises(ValueError, match=message):
        bandit.learn({"offer": [0, 1], "sales": [1, sales]})
    bandit.learn({"offer": [0], "y": [2.0]})
    assert len(bandit.history()) == 1


def test_an_outcome_on_both_scales_must_agree():
    bandit = bb.Bandit(shop(), seed=0)
    with warnings.catch_warnings(action="error"):
        bandit.learn({"offer": [0, 1], "sales": [120, 130], "y": [2, np.nan]})
    with pytest.warns(UserWarning, match="'y' is not what the model computes from 'sales'"):
        bandit.update(bandit.select(), {"sales": 120, "y": 7})
    assert bandit.history()["y"].tolist() == [2, 3, 7]


def test_a_file_knows_the_transform(tmp_path):
    bb.Bandit(shop(), seed=0).save(tmp_path / "shop")
    bb.Bandit.load(tmp_path / "shop", shop())
    with pytest.raises(ValueError, match="the transform of 'y' differs"):
        bb.Bandit.load(tmp_path / "shop", shop(lambda sales: sales / 10))


def test_a_log_file_may_hold_the_data(tmp_path):
    (tmp_path / "log.csv").write_text("offer,Sales,spread\n0,120,1\n1,90,2\n")
    model = shop(noise=lambda: pm.Data("spread", 1.0))._model
    with pytest.raises(ValueError, match=r"'spread' in .* has 2 where the model has 1"):
        read_for_model(LogFile(tmp_path / "log.csv", {}), model)
    (tmp_path / "log.csv").write_text("offer,Sales,spread\n0,120,1\n1,90,1.0\n")
    table = read_for_model(LogFile(tmp_path / "log.csv", {}), model)
    assert table["y"].tolist() == [2, -1]


def test_a_column_that_contradicts_a_constant_is_refused_and_its_remedies_work():
    table = {"offer": [0], "y": [2.0], "spread": [0.5]}
    fixed = bb.Bandit(shop(noise=lambda: pm.Data("spread", 1.0)), seed=0)
    with pytest.raises(ValueError, match=r"row 0 has 0.5 .* pm.Data\('spread', \[1.0\]\)"):
        fixed.learn(table)
    fixed.learn({"offer": [0], "y": [2.0]})
    assert_moments(draws_of(fixed, "level")[:, 0], 1, 0.5**0.5)
    by_row = bb.Bandit(shop(noise=lambda: pm.Data("spread", [1.0])), seed=0)
    by_row.learn(table)
    assert_moments(draws_of(by_row, "level")[:, 0], 1.6, 0.2**0.5)


@pytest.mark.parametrize(
    ("value", "same", "other"),
    [
        (0.1, np.array([0.1, np.nan], "float32"), ["low", "high"]),
        (0.1, [0.1, None], [0.1, 0.1001]),
        ([0.5, 2.0], [[0.5, 2.0]] * 2, [[0.5, 2.0], [2.0, 0.5]]),
        ([0.5, 2.0], [[0.5, 2.0]] * 2, [0.5, 0.5]),
    ],
)
def test_a_column_may_repeat_a_constant(value, same, other):
    bandit = bb.Bandit(shop(noise=lambda: pm.Data("spread", value).sum()), seed=0)
    with warnings.catch_warnings(action="error"):
        bandit.learn({"offer": [0, 1], "y": [1, 2], "spread": same})
    with pytest.raises(ValueError, match="holds that fixed for all rows"):
        bandit.learn({"offer": [0, 1], "y": [3, 4], "spread": other})
    assert bandit.history()["y"].tolist() == [1, 2]


@pytest.mark.parametrize("name", ["time", "weight"])
def test_a_historys_own_column_is_not_a_constant_of_that_name(name):
    model = shop(noise=lambda: pm.Data(name, 2.0))
    bandit, heir = bb.Bandit(model, seed=0), bb.Bandit(model, seed=0)
    bandit.update(bandit.select(), {"y": 3.0})
    heir.learn(bandit.history())
    assert heir.history()["y"].tolist() == [3]


@pytensor.config.change_flags(mode="FAST_COMPILE")  # HSGP evaluates its box
def surface(spanned, arms, c=1.5, **options):
    with pm.Model() as model:
        x = pt.stack([pm.Data("dose", spanned), pm.Data("age", [20.0, 60.0])], 1)
        gp = pm.gp.HSGP(m=[3, 3], c=c, cov_func=pm.gp.cov.ExpQuad(2, [1, 20]), **options)
        pm.Normal("y", gp.prior("f", x), observed=[0.0, 0.0])
    return bb.RewardModel(model, {"dose": arms})


BEYOND = {
    "context": lambda b, _: b.select({"age": 71}),
    "contexts": lambda b, _: b.select_many(pd.DataFrame({"age": [30] * 20 + [71]})),
    "available": lambda b, _: b.select({"age": 30}, available=pd.DataFrame({"dose": [6.0]}, [5.0])),
    "summary": lambda b, _: b.summary({"age": 9}),
    "past row": lambda b, _: b.learn({"dose": [0, -2], "age": [30, 30], "y": [0, 0]}),
    "correction": lambda b, decision: b.correct(decision, {"y": 1.0, "age": 71}),
    "new arm": lambda b, _: b.add_arms({"dose": [6.0]}),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", BEYOND.values(), ids=BEYOND)
def test_what_lies_beyond_an_hsgps_boundary_is_refused_until_it_is_widened(call):
    """The boundaries are the middle of the placeholder, plus or minus c times half its range."""
    bandit = bb.Bandit(surface([0.0, 4.0], [-1.0, 5.0], boundary="neumann"), seed=0)
    bandit.update(decision := bandit.select({"age": 70}), 1.0)
    before, twin = bandit.history(), deepcopy(bandit)
    with pytest.raises(ValueError, match=r"its boundary, (10 to 70|-1 to 5)\. .* raise its c"):
        call(bandit, decision)
    pd.testing.assert_frame_equal(bandit.history(), before)
    pd.testing.assert_frame_equal(bandit.summary({"age": 30}), twin.summary({"age": 30}))
    bandit.set_model(surface([0.0, 4.0], [-1.0, 5.0], c=3))
    call(bandit, decision)


@pytest.mark.sweep("arms0")
@pytest.mark.parametrize("arms", [[0.0, 5.5], bb.Interval(0, 5.5)])
def test_arms_are_checked_before_any_context_is_known(arms):
    with pytest.raises(bb.ModelError, match=r"is 5\.\d+, which is outside its boundary, -1 to 5"):
        surface([0.0, 4.0], arms)
    assert 0 <= bb.Bandit(surface([0.0, 5.5], arms), seed=0).select({"age": 30}).arm <= 5.5


def test_a_point_played_beyond_an_hsgps_boundary_is_refused():
    bandit = bb.Bandit(surface([0.0, 4.0], bb.Interval(0, 4)), seed=0)
    decision = bandit.select({"age": 30})
    for outcome in None, 1.0:
        with pytest.raises(ValueError, match="is 6, which is outside its boundary"):
            bandit.update(decision, outcome, played=6.0)
    assert bandit.history()["dose"].tolist() == [decision.arm]


@pytest.mark.slow
def test_a_model_too_narrow_for_the_history_is_refused():
    bandit = bb.Bandit(surface([0.0, 4.0], [0.0, 4.0], c=3), seed=0)
    bandit.learn({"dose": [0, 4], "age": [30, 80], "y": [0, 1]})
    with pytest.raises(ValueError, match="is 80 in row 2, which is outside"):
        bandit.set_model(surface([0.0, 4.0], [0.0, 4.0]))
    bandit.select({"age": 80})


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bandit", "db"])
def test_stored_rows_and_arms_beyond_an_hsgps_boundary_still_open(kind, tmp_path):
    path = shutil.copy(FIXTURES / f"format2_beyond.{kind}", tmp_path)
    model = surface([0.0, 4.0], [0.0, 4.0])
    left_out = partial(pytest.warns, bb.InferenceWarning, match=r"leaves out.*boundary.*set_model")
    with left_out():
        bandit = bb.Bandit(model, journal=path) if kind == "db" else bb.Bandit.load(path, model)
    history = bandit.history()
    assert history[["dose", "age"]].to_numpy().tolist() == [[-2, 30], [6, 80], [0, 90]]
    assert history["status"].tolist() == ["past", "observed", "pending"]
    with pytest.raises(ValueError, match="is 6, which is outside its boundary"):
        bandit.select({"age": 30})
    bandit.select({"age": 30}, available=[0.0, 4.0])
    # The posterior is that of the one row inside, which the others would have moved.
    inside, twin = {"dose": [4.0], "age": [30.0], "y": [0.5]}, bb.Bandit(model)
    bandit.learn(inside)
    twin.learn(inside)
    columns = {"dose": np.array([0.0, 4.0]), "age": np.array([30.0, 60.0])}
    found, wanted = (each.engine.marginals(columns, 2).moments() for each in (bandit, twin))
    np.testing.assert_allclose(found, wanted)
    with left_out():
        bandit.summary({"age": 30}, available=[0.0, 4.0])

    wider = surface([0.0, 4.0], [0.0, 4.0, 6.0], c=3)
    bandit.set_model(wider)
    bandit.update(history["id"].iloc[2], 3.0)
    twin = bb.Bandit(wider)
    twin.learn({"dose": [-2, 6, 0, 4], "age": [30, 80, 90, 30], "y": [1, 2, 3, 0.5]})
    found, wanted = (each.engine.marginals(columns, 2).moments() for each in (bandit, twin))
    np.testing.assert_allclose(found, wanted)
    assert bandit.history()["y"].tolist()[:3] == [1, 2, 3]


@pytest.mark.parametrize("fixed", [False, True])
def test_arms_beyond_an_hsgps_boundary_are_refused_until_it_spans_them(fixed):
    @pytensor.config.change_flags(mode="FAST_COMPILE")
    def curve(radius):
        grid = np.array([[0.0], [3.0]])
        with pm.Model() as model:
            gp = pm.gp.HSGP(m=[3], L=[radius], cov_func=pm.gp.cov.ExpQuad(1, 1))
            f = gp.prior("f", grid)[index()] if fixed else gp.prior("f", pm.Data("x", grid))
            pm.Normal("y", f, observed=[0.0] if fixed else [0.0, 0.0])
        return bb.RewardModel(model, {"arm": [0, 1]} if fixed else {"x": grid})

    with pytest.raises(bb.ModelError, match="an HSGP's input"):
        curve(1.0)
    curve(1.5)


@pytest.mark.parametrize("observed", [lambda sales: sales, lambda sales: (sales - 90) / 10])
def test_a_model_on_another_scale_is_not_given_the_outcomes(observed, tmp_path):
    model, other = shop(), shop(observed)
    bandit = bb.Bandit(model, seed=0, journal=tmp_path / "shop.db")
    bandit.save(tmp_path / "empty")
    bandit.learn({"offer": [0, 1], "sales": [120, 140]})
    bandit.save(tmp_path / "saved")
    world, in_memory = bb.Environment.from_model(model, None), bandit.as_of(2)
    for call in (
        lambda: in_memory.set_model(other),
        lambda: bandit.compare({"other": other}),
        lambda: bandit.set_model(other),
        lambda: bb.Bandit.load(tmp_path / "saved", other, refit=True),
        lambda: bb.simulate(world, {"other": bb.Bandit(other)}, horizon=1, runs=1),
    ):
        with pytest.raises(bb.ModelError, match="'sales' on another scale"):
            call()
    bb.Bandit.load(tmp_path / "empty", other, refit=True).select()
    bandit.set_model(shop(noise=lambda: 2))
    assert bandit.history()["y"].tolist() == [2, 4]
