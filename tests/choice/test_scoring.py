"""A policy's own scores take the place of a draw's rewards, in a region and within limits."""

import pymc as pm
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.policies.scoring import ScoringPolicy


class Near(ScoringPolicy):
    """It aims at 3, less 1 for each pending decision."""

    needs = ("posterior",)
    _reads_pending_rows = True

    def _scorer(self, situation, rng, repeats, thompson):
        aim = 3 - len(situation._agent.pending_rows)
        return lambda columns, n: -((columns["x"][None] - aim) ** 2)


def line(arms, minimize=False, **settings):
    with pm.Model() as model:
        x = pm.Data("x", [0.0])
        pm.Normal("y", pm.Deterministic("mean", pm.Normal("b", 1, 0.5) * x), observed=[0.0])
    model = bb.RewardModel(model, {"x": arms}, minimize=minimize)
    return bb.Bandit(model, Near(), seed=0, **settings)


@pytest.mark.parametrize("minimize", [False, True])
def test_a_region_is_searched_with_the_pending_rows_in_view(minimize):
    bandit = line(bb.Interval(0, 5), minimize, constraints=[bb.Constraint("x", at_most=2.5)])
    first, second = bandit.select_many(2)
    third = bandit.select()
    bandit.update(first, 1.0)
    bandit.cancel(second)
    arms = [first.arm, second.arm, third.arm, bandit.select().arm]
    assert arms == pytest.approx([2.5, 2, 1, 2], abs=1e-3)


def test_one_draw_settles_a_constraint_with_no_chance():
    bandit = line([0.0, 3.0], constraints=[bb.Constraint("mean", at_most=4)])
    assert bandit.probabilities()[3.0] == pytest.approx(stats.norm(3, 1.5).cdf(4), abs=0.012)
    bandit.select_many(2)
    assert bandit.probabilities()[0.0] == pytest.approx(1)


def test_a_budget_is_refused():
    with pytest.raises(ValueError, match=r"Budget.* needs ThompsonSampling"):
        line([1.0, 3.0], constraints=[bb.Budget("x", 10, horizon=5)])
