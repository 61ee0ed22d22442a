"""A few runs of the study in benchmarks/shares. Both models share one compiled reference."""

import pytest

from benchmarks.shares import quadrature
from benchmarks.shares.cases import Case
from benchmarks.shares.runs import LIMIT, run
from benchmarks.shares.truth import truth_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "feed", "seed"),
    [
        pytest.param("noncentred10-binomial-vague-zeros", "bulk", 0, marks=pytest.mark.study),
        ("noncentred10-binomial-vague-zeros", "late", 1),
        ("centredslopes6-binomial-tight", "rows", 2),
        ("centredslopes6-binomial-tight", "play", 0),
    ],
)
def test_each_arm_is_played_as_often_as_it_is_likely_to_be_best(name, feed, seed):
    result = run(name, feed, seed)
    assert not result.truth.doubtful, result.truth
    assert result.gap <= LIMIT, str(result)
    assert result.warnings == []


def test_the_truth_agrees_with_quadrature():
    case = Case(quadrature.NAME)
    exact = quadrature.chances_by_quadrature(case)
    assert truth_of(case, case.table).chances == pytest.approx(exact, abs=0.02)
