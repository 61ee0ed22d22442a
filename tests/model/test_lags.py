"""The ways in which people write carry-over, against NumPy's convolution; and near misses."""

import re

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor as ptx
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.data.lags import windows

LAGS = 3
SPEND = np.random.default_rng(0).uniform(0, 2, (9, 2))
ARMS = {"spend": [[1.0, 0.0], [0.5, 2.0]]}


def weights(decay):
    return decay ** np.arange(LAGS + 1)[:, None]


def padded(x):
    return pt.concatenate([pt.zeros((LAGS, 2)), x])


def slices(x, decay):
    n = x.shape[0]
    return sum(decay**lag * padded(x)[LAGS - lag : LAGS - lag + n] for lag in range(LAGS + 1))


def stacked(x, decay):
    shifts = [pt.concatenate([pt.zeros((k, 2)), x[: x.shape[0] - k]]) for k in range(LAGS + 1)]
    return (pt.stack(shifts) * weights(decay)[:, None]).sum(0)


def assigned(x, decay):
    table, n = pt.zeros((2, x.shape[0], LAGS + 1)), x.shape[0]
    for lag in range(LAGS + 1):
        table = pt.set_subtensor(table[..., lag:n, lag], x.T[..., : n - lag])
    return (table * weights(decay).T[:, None]).sum(-1).T


def full(x, decay):
    return pt.signal.convolve1d(x.T, weights(decay).T, mode="full")[:, : x.shape[0]].T


def valid(x, decay):
    return pt.signal.convolve1d(padded(x).T, weights(decay).T, mode="valid").T


def gathered(x, decay):
    places = pt.arange(x.shape[0])[:, None] + LAGS - np.arange(LAGS + 1)
    return (padded(x)[places] * weights(decay)).sum(1)


def masked(x, decay):
    t = pt.arange(x.shape[0])
    return sum(decay**k * x[pt.maximum(t - k, 0)] * (t >= k)[:, None] for k in range(LAGS + 1))


def rolled(x, decay):
    shifts = (pt.roll(x, lag, axis=0)[:lag].set(0) for lag in range(1, LAGS + 1))
    return x + sum(decay**lag * shift for lag, shift in enumerate(shifts, 1))


def banded(x, decay):
    ages = pt.arange(x.shape[0])[:, None] - pt.arange(x.shape[0])
    band = (ages >= 0) & (ages <= LAGS)
    return pt.stack([pt.where(band, decay[c] ** abs(ages), 0) @ x[:, c] for c in (0, 1)], 1)


def scan_of_taps(x, decay):
    def step(*given):
        return sum(given[-1] ** lag * value for lag, value in enumerate(given[-2::-1]))

    taps = {"input": pt.pad(x, ((LAGS, 0), (0, 0))), "taps": list(range(-LAGS, 1))}
    return pytensor.scan(step, [taps], non_sequences=[decay], return_updates=False)


def recursion(x, decay):
    def step(now, stock, decay):
        return now + decay * stock

    return pytensor.scan(step, [x], [pt.zeros(2)], [decay], return_updates=False)


def free_weights(x, decay):
    return pt.signal.convolve1d(x.T, pm.Normal("w", shape=LAGS + 1))[:, :-LAGS].T


def media_mix(carry, lags=LAGS, saturates_first=False, decay=(2, 2)):
    with pm.Model() as model:
        spend, decay = pm.Data("spend", SPEND), pm.Beta("decay", *decay, shape=2)
        rate = pm.HalfNormal("rate")
        if saturates_first:
            effect = carry(pt.tanh(rate * spend), decay)
        else:
            effect = pt.tanh(rate * carry(spend, decay))
        pm.Normal("sales", effect.sum(1), 0.5, observed=np.ones(len(SPEND)))
    return bb.RewardModel(model, ARMS, lags=lags)


def assert_convolves(model, lags=LAGS, saturates_first=False):
    decay, rate = np.array([[0.3, 0.8], [0.6, 0.1]]), np.array([0.2, 0.7])

    def mean(spend, decay, rate):
        x = np.tanh(rate * spend) if saturates_first else spend
        pairs = zip(x.T, decay, strict=True)
        stock = np.array([np.convolve(c, d ** np.arange(lags + 1))[: len(x)] for c, d in pairs])
        return (stock if saturates_first else np.tanh(rate * stock)).sum(0)

    program, thetas = model._model, list(zip(decay, rate, strict=True))
    earlier = windows(SPEND, program.schema.earlier["earlier spend"].shape[0])
    rows = {"spend": SPEND, "earlier spend": earlier, "sales": np.ones(len(SPEND))}
    found = program.likelihoods["sales"].by_row([decay, rate], rows, len(SPEND))
    assert found == pytest.approx(stats.norm.logpdf(1, [mean(SPEND, *t) for t in thetas], 0.5))
    kept_up = [[mean(np.tile(arm, (40, 1)), *t)[-1] for arm in ARMS["spend"]] for t in thetas]
    assert program.rewards([decay, rate], program.arms.columns, 2) == pytest.approx(
        np.array(kept_up)
    )


FORMS = [slices, stacked, assigned, full, valid, gathered, masked, rolled, banded, scan_of_taps]
QUICK = {(stacked, False), (valid, True), (assigned, True)}


@pytest.mark.parametrize(
    ("carry", "first"),
    [
        pytest.param(carry, first, marks=[] if (carry, first) in QUICK else [pytest.mark.slow])
        for carry in FORMS
        for first in (False, True)
    ],
)
def test_each_form_is_the_convolution(carry, first):
    assert_convolves(media_mix(carry, saturates_first=first), saturates_first=first)


def test_named_dimensions_convolve():
    with pm.Model(coords={"week": range(len(SPEND)), "channel": ["tv", "radio"]}) as model:
        spend = pmd.Data("spend", SPEND, dims=("week", "channel"))
        kernel = pmd.Beta("decay", 2, 2, dims="channel") ** ptx.as_xtensor(
            np.arange(LAGS + 1.0), dims=("lag",)
        )
        before = ptx.as_xtensor(pt.zeros(LAGS), dims=("week",))
        series = ptx.concat([before, spend], dim="week")
        stock = ptx.signal.convolve1d(series, kernel, dims=("week", "lag"), mode="valid")
        effect = ptx.math.tanh(pmd.HalfNormal("rate") * stock).sum("channel")
        pmd.Normal("sales", effect, 0.5, observed=ptx.as_xtensor(np.ones(9), dims=("week",)))
    assert_convolves(bb.RewardModel(model, ARMS, lags=LAGS))


def test_a_recursion_needs_lags_that_outlast_its_prior():
    """The 99th percentile of a Beta(2, 8) is 0.54, whose eighth power is the first below 1%."""
    with pytest.raises(bb.ModelError, match=r"beyond lags=3\. Pass lags=[6-9],") as refusal:
        media_mix(recursion, decay=(2, 8))
    lags = int(re.findall(r"Pass lags=(\d)", str(refusal.value))[0])
    assert_convolves(media_mix(recursion, lags, decay=(2, 8)), lags)


@pytest.mark.parametrize("carry", [slices, full, gathered, banded, recursion, free_weights])
def test_without_lags_each_form_is_refused_with_them_as_the_remedy(carry):
    with pytest.raises(bb.ModelError, match="lags=n"):
        media_mix(carry, 0)


def test_more_lags_than_the_model_reads_change_nothing():
    assert_convolves(media_mix(full, LAGS + 2))


def shifted(x, by=1):
    return pt.concatenate([pt.zeros((by, 2)), x[:-by]])


REFUSED = {
    "too few": (valid, 2, r"reads 3 rows back, but lags=2\. Pass lags=3"),
    "behind a threshold": (lambda x, d: x + d * shifted(x > 50, 5), 3, "reads 5 rows back"),
    "ahead": (lambda x, d: x + d * shifted(x[::-1])[::-1], 3, "later rows|depend on each other"),
    "centred": (lambda x, d: pt.signal.convolve1d(x.T, weights(d).T, "same").T, 3, "later rows"),
    "wrapped around": (lambda x, d: x + d * pt.roll(x, 1, 0), 3, "first rows"),
    "scaled by its peak": (lambda x, d: slices(x / x.mean(0), d), 3, "later rows"),
    "a running total": (lambda x, d: d * shifted(x.cumsum(0)), 3, "at least"),
    "not 0 at 0": (lambda x, d: slices(pt.exp(x), d), 3, "first rows"),
    "a trend": (lambda x, d: slices(x, d) * pt.arange(x.shape[0])[:, None], 3, "row's number"),
    "a fixed length": (lambda x, d: x + d * padded(x)[2:11], 3, "any number of rows"),
    "nothing carried": (lambda x, d: x * d, 3, "no outcome or reward reads an earlier row"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_that_reads_other_rows_is_refused(name):
    carry, lags, message = REFUSED[name]
    with pytest.raises(bb.ModelError, match=message):
        media_mix(carry, lags)


def test_earlier_outcomes_are_refused():
    with pm.Model() as model:
        spend, seen = pm.Data("spend", SPEND), pm.Data("seen", np.ones(9))
        last = pt.concatenate([pt.zeros(1), seen[:-1]])
        pm.Normal("sales", pm.Normal("gain") * (shifted(spend).sum(1) + last), 1, observed=seen)
    with pytest.raises(bb.ModelError, match="outcome"):
        bb.RewardModel(model, ARMS, lags=1)


@pytest.mark.parametrize("lags", [-1, 1.5, "3", None, 10**6])
def test_lags_is_a_count(lags):
    with pytest.raises(ValueError, match="lags must be"):
        media_mix(slices, lags)
