"""`plots.lift` draws what `lift` said along the way."""

import pytest
from matplotlib.figure import Figure

import bayesbandits as bb
from tests.analysis.test_lift import VALID, coins, logging, play


def test_the_lines_are_the_tables_of_their_rounds():
    bandit = play(logging(coins("AB")), 300)
    ax = bb.plots.lift(bandit, "A", steps=2, ax=Figure().subplots())
    _, mean, *sides = (dict(line.get_xydata().tolist()) for line in ax.lines)
    for mark in (75, 300):
        then = bandit.as_of(mark).lift("A").loc["B"]
        assert mean[mark] == pytest.approx(then["mean"], abs=0.003)
        assert [side[mark] for side in sides] == pytest.approx(then[VALID].tolist())


def test_the_best_of_many_arms_are_named():
    rates = {arm: float(arm in "CEFG") for arm in "ABCDEFG"}
    bandit = play(logging(list(rates), bb.UCB(), floor=0.1), 600, rates)
    legend = bb.plots.lift(bandit, "A", bounds=(0, 1), ax=Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()][:4] == list("CEFG")


def test_nothing_to_plot():
    with pytest.raises(ValueError, match="needs some rounds"):
        bb.plots.lift(logging(), "A")
    with pytest.warns(UserWarning, match="floor="), pytest.raises(ValueError, match="neither"):
        bb.plots.lift(play(logging(floor=0), 5), "A")
