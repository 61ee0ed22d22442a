"""Huge numbers and broken text work, or get a ValueError and leave nothing behind."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesbandits as bb
from bayesbandits.storage.address import read_address
from tests.model.test_open_dims import opened

COIN = bb.Environment.from_distributions([stats.bernoulli(0.5)])


def plain(**settings):
    return bb.Bandit([0, 1], bb.UCB(), seed=0, **settings)


@pytest.mark.parametrize("huge", [10**400, 1e300])
@pytest.mark.parametrize(
    "call",
    [
        lambda v: plain(floor=v),
        lambda v: (bandit := plain()).update(bandit.select(), 1, at=v),
        lambda v: bb.Expiry(outcome=0, seconds=v),
        lambda v: bb.Window(v),
        lambda v: bb.Delay(rounds=v),
        lambda v: bb.Stop(delta=v),
        lambda v: bb.UCB(sigma=v),
        lambda v: bb.Interval(0, v),
        lambda v: bb.Constraint("cost", at_most=v),
        lambda v: plain().select(id=v),
    ],
)
def test_a_huge_number_is_refused(call, huge):
    with pytest.raises(ValueError, match=r"must be|cannot be"):
        call(huge)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: plain().select_many(n),
        lambda n: plain().select_many({"x": np.broadcast_to(0.0, n)}),
        lambda n: plain().select_many(pd.DataFrame(index=range(n))),
        lambda n: plain().posterior(n),
        lambda n: bb.Bandit(range(n), bb.UCB()),
        lambda n: bb.linear_model(2, n),
        lambda n: bb.SMC(particles=n),
        lambda n: bb.Simplex(n),
        lambda n: bb.simulate(COIN, {"u": plain()}, horizon=1, runs=n),
    ],
)
def test_more_than_memory_holds_is_refused_with_the_limit(call):
    with pytest.raises(ValueError, match="10,000,000"):
        call(10**7 + 1)


def test_the_largest_counts_and_long_ids_work():
    never = bb.Expiry(outcome=0, rounds=2**63 - 1)
    bandit = plain(expiry=never, forgetting=bb.Window(2**63 - 1))
    bandit.update(bandit.select(id=2**128).id, 1)
    assert bandit.history()[["id", "weight"]].to_numpy().tolist() == [[2**128, 1]]


@pytest.mark.parametrize("text", ["cut \ud83d", "nul\0"])
def test_broken_text_is_refused_and_whole_text_is_kept(text, tmp_path):
    bandit = bb.Bandit(model := opened(), journal=tmp_path / "shop.db", seed=0)
    for call in [
        lambda: bandit.select({"store": "north"}, id=text),
        lambda: bandit.select({"store": text}),
        lambda: bandit.learn({"arm": [text], "offer": [3], "store": ["north"], "sales": [1]}),
        lambda: plain().add_arms([(1, text)]),
        lambda: bb.Journal("shop.db", name=text),
        lambda: read_address(f"postgresql:///{text}"),
    ]:
        with pytest.raises(ValueError, match=r"NUL|must be"):
            call()
    bandit.select({"store": "café\n😀"}, id="😀")
    history = bb.Bandit(model, journal=tmp_path / "shop.db").history()
    assert history[["id", "store"]].to_numpy().tolist() == [["😀", "café\n😀"]]


def test_a_broken_id_that_was_stored_does_not_break_the_history():
    bandit = plain()
    bandit.select()
    bandit._loop.history.ids.name(0, "cut \ud83d")
    bandit.update("cut \ud83d", 1)
    assert bandit.history()["id"].tolist() == ["cut \ud83d"]
