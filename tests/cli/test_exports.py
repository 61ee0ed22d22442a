"""Exports that could give a confident wrong winner."""

import numpy as np
import pandas as pd
import pytest

from bayesbandits.cli.logs.margins import refuse_totals

ADS = "Variant,Impressions,Clicks\n"
DAYS = "A,500,61\nB,400,40\nA,510,59\nB,420,45\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            ADS + "All,2000,220\nA,1000,120\nB,1000,100",
            "row 2, column 'Variant': 'All' has the sums",
        ),
        (ADS + "A,1000,120\nAlle,1900,220\nB,900,100", "'Alle' has the sums"),
        (ADS + "A,1000,120\nB,1000,100\nAds,2000,220\nAccount,2500,260", "'Ads' has the sums"),
        (ADS + "A,1000,120\nB,1000,100\nTotal,900,80", "looks like a total"),
        (ADS + "A,1000,120\nTotal,2500,260\nB,1000,100", "looks like a total"),
        (ADS + "A,1000,120\nB,1000,100\nColgate Total,2500,260", "looks like a total"),
        (ADS + "A,9,10\nB,50,3", "row 2, column 'Clicks': 10.0 is more than its 'Impressions'"),
        (ADS + "A,50,6\nA,60,5\nA,110,11\nB,40,3\nB,45,9\nB,85,12", "row 4, column"),
        (ADS + "EU,90,11\nA,50,6\nB,40,5\nUS,70,12\nA,30,3\nB,40,9\nC,9,1", "'EU' has the sums"),
        (ADS + DAYS + "Every B,820,85", "'Every B' has the sums"),
        (ADS + "All,1900,20.67\nA,1000,10.33\nB,900,10.33", "'All' has the sums"),
        ("arm,outcome\nAll,7.5\nA,1.5\nB,2\nA,3\nB,1", "'All' has the sums"),
        ("Variant,Sessions,outcome\nA,900,9.5\nB,90,5.5\nA,900,8\nB,90,4", "'Sessions' may be the"),
        ("Variant,Besucher,Conversions\nA,900,9.5\nB,90,5.5\nA,900,8\nB,90,4", "--trials"),
        ("arm,outcome,count\nA,4.10,1000\nB,4.11,1000", "no noise"),
        ("Variant,Users,outcome\nA,1000,5210.50\nB,1000,5230.25", "'Users' may be the trials"),
        ("Variant,Visitors,reward\nA,1000,410.50\nB,1000,530.25", "nothing of the noise"),
        ("Variant,Impressions,Clicks,Cost\nA,12,000,120\nB,900,10,", "row 2"),
        ("Variant,Impressions,Clicks,Note\nB,900,10,\nA,912,500,120", "row 3"),
    ],
)
def test_doubt_is_named(run, text, words):
    assert words in run(text)


def test_a_real_arm_that_equals_a_sum_can_be_kept(run):
    arms = run(ADS + "A,1000,120\nB,1000,100\nC,2000,220", "--no-totals")["arms"]
    assert [arm["pulls"] for arm in arms] == [1000, 1000, 2000]


def test_fractional_conversions_add_up(run):
    rows = "A,10000,100.5\nB,1000,50.25\nA,10000,98.5\nB,1000,52.75"
    arms = run("Variant,Impr.,Conversions\n" + rows)["arms"]
    assert [arm["pulls"] for arm in arms] == [20000, 2000]
    assert [arm["mean"] for arm in arms] == pytest.approx([200 / 20002, 104 / 2002], rel=0.003)


def test_a_column_like_the_trials_beside_single_outcomes_gets_a_warning(run):
    (warning,) = run("arm,outcome,sessions,session_id\nA,1,30,1\nB,0,2,2")["warnings"]
    assert "'sessions' may be the trials" in warning


@pytest.mark.parametrize("size", [3, 30, 3000])
def test_ordinary_logs_have_no_totals(size):
    rng = np.random.default_rng(0)
    for arms in [list("ABC") * 10, range(200)] * 25:
        trials = rng.geometric(1 / size, len(arms))
        table = pd.DataFrame({"arm": map(str, arms), "outcome": rng.binomial(trials, 0.2)})
        refuse_totals(table.assign(trials=trials), table["arm"])


def test_evaluate_reads_the_available_arms(run):
    text = "arm,outcome,propensity,available\n" + "A,1,0.5,A|B\nB,0,0.5,\nB,0,1,B\nB,0,1,B\n" * 100
    estimates = [row["estimate"] for row in run(text, command="evaluate")["estimators"]]
    assert estimates[1] == pytest.approx(0.5, abs=0.02)
