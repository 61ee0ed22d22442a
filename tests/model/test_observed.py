"""Transforms in `observed=`, columns that name constants, and rows beyond an HSGP's boundary."""

import warnings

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


def test_a_bare_number_keeps_the_models_scale_and_warns_once():
    bandit = bb.Bandit(shop(), seed=0)
    with pytest.warns(UserWarning, match="{'sales': ...} or {'y': ...}") as caught:
        [bandit.update(bandit.select(), number) for number in (4.0, 5)]
    assert len(caught) == 1
    assert bandit.history()["y"].tolist() == [4, 5]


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
    with pytest.warns(UserWarning, match="the column 'spread' is ignored"):
        table = read_for_model(LogFile(tmp_path / "log.csv", {}), model)
    assert table["y"].tolist() == [2, -1]


def test_a_column_that_names_a_constant_warns_and_its_remedy_works():
    table = {"offer": [0], "y": [2.0], "spread": [0.5]}
    with pytest.warns(UserWarning, match=r"'spread' is ignored.* pm.Data\('spread', \[1.0\]\)"):
        bb.Bandit(shop(noise=lambda: pm.Data("spread", 1.0))).learn(table)
    bandit = bb.Bandit(shop(noise=lambda: pm.Data("spread", [1.0])), seed=0)
    bandit.learn(table)
    assert_moments(draws_of(bandit, "level")[:, 0], 1.6, 0.2**0.5)


@pytensor.config.change_flags(mode="FAST_COMPILE")  # HSGP evaluates its box
def surface(spanned, arms, **options):
    with pm.Model() as model:
        x = pt.stack([pm.Data("dose", spanned), pm.Data("age", [20.0, 60.0])], 1)
        gp = pm.gp.HSGP(m=[3, 3], c=1.5, cov_func=pm.gp.cov.ExpQuad(2, [1, 20]), **options)
        pm.Normal("y", gp.prior("f", x), observed=[0.0, 0.0])
    return bb.RewardModel(model, {"dose": arms})


def test_a_context_beyond_an_hsgps_boundary_warns():
    bandit = bb.Bandit(surface([0.0, 4.0], [-1.0, 5.0], boundary="neumann"), seed=0)
    bandit.update(bandit.select({"age": 70}), 1.0)
    with pytest.warns(bb.InferenceWarning, match="outside its boundary, 10 to 70"):
        bandit.select({"age": 71})
    with pytest.raises(bb.InferenceWarning, match="outside its boundary, -1 to 5"):
        bandit.learn({"dose": [-2], "age": [30], "y": [0]})
    assert len(bandit.history()) == 2


@pytest.mark.parametrize("fixed", [False, True])
def test_arms_beyond_an_hsgps_boundary_warn_until_it_spans_them(fixed):
    @pytensor.config.change_flags(mode="FAST_COMPILE")
    def curve(radius):
        grid = np.array([[0.0], [3.0]])
        with pm.Model() as model:
            gp = pm.gp.HSGP(m=[3], L=[radius], cov_func=pm.gp.cov.ExpQuad(1, 1))
            f = gp.prior("f", grid)[index()] if fixed else gp.prior("f", pm.Data("x", grid))
            pm.Normal("y", f, observed=[0.0] if fixed else [0.0, 0.0])
        return bb.RewardModel(model, {"arm": [0, 1]} if fixed else {"x": grid})

    with pytest.warns(bb.InferenceWarning, match="an HSGP's input"):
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
