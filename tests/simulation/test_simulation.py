"""Environments, the runner and its results."""

import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesbandits as bb
from benchmarks.russo_van_roy import PUBLISHED
from tests.support import DOSES, emax_model, index, shared

simulate = partial(bb.simulate, seed=0, progress=False)
COINS = {"A": stats.bernoulli(0.7), "B": stats.bernoulli(0.4), "C": stats.bernoulli(0.1)}


def coins(**options):
    bandits = {
        "$UCB$": bb.Bandit(list("CBA"), bb.UCB()),
        "_random": bb.Bandit(list("ABC"), bb.EpsilonGreedy(epsilon=1)),
    }
    return simulate(
        bb.Environment.from_distributions(COINS), bandits, **{"horizon": 1500, "runs": 4} | options
    )


def test_regret_is_in_expected_rewards():
    result = coins()
    assert result.regret.dims == ("policy", "run", "round")
    assert result.regret["round"][-1] == 1500
    np.testing.assert_allclose(result.regret[..., -1], result.pulls.to_numpy() @ [0, 0.3, 0.6])
    assert result.summary()["regret"]["_random"] == pytest.approx(
        450, abs=4.5 * np.sqrt(0.06 * 1500 / 4)
    )
    assert coins(horizon=3).regret["round"].to_numpy().tolist() == [1, 2, 3]
    assert coins(checkpoints=[7]).regret.equals(coins(checkpoints=1500).regret.sel(round=[7, 1500]))


@pytest.mark.slow
@pytest.mark.study
def test_published_regrets():
    model = bb.RewardModel(bb.bernoulli_model(10), {"arm_index": range(10)})
    policies = [bb.ThompsonSampling(), bb.BayesUCB(), bb.InformationDirected(), bb.UCB()]
    bandits = {
        name: bb.Bandit(model, policy) for name, policy in zip(PUBLISHED, policies, strict=True)
    }
    table = simulate(
        bb.Environment.from_model(model, None), bandits, horizon=1000, runs=50
    ).summary()
    np.testing.assert_array_less(abs(table["regret"] - list(PUBLISHED.values())), 4.5 * table["se"])


@pytest.mark.slow
def test_results_depend_neither_on_the_workers_nor_on_the_other_bandits():
    model = emax_model()
    environment = bb.Environment.from_model(model, None)
    bandits = {"TS": bb.Bandit(model), "again": bb.Bandit(model), "UCB": bb.Bandit(DOSES, bb.UCB())}
    serial, parallel = (
        simulate(environment, bandits, horizon=60, runs=4, n_jobs=n).regret for n in (1, 2)
    )
    xr.testing.assert_identical(serial, parallel)
    np.testing.assert_array_equal(serial[0], serial[1])
    np.testing.assert_array_equal(
        serial[2], simulate(environment, {"UCB": bandits["UCB"]}, horizon=60, runs=4).regret[0]
    )
    assert "0 outcomes and 0 pending" in repr(bandits["TS"])


def spy(environment, **options):
    seen, pending = [], []

    class Spy(bb.Policy):
        def choose(self, situation, rng):
            pending.append(situation.pending.sum())
            return 0

        def observe(self, arm, score, row, count):
            seen.append(score)

    simulate(environment, {"spy": bb.Bandit(environment.arms, Spy())}, runs=1, **options)
    return np.array(seen), pending


def test_delays_and_batches():
    environment = bb.Environment.from_distributions(COINS)
    assert spy(environment, horizon=6, delay=2)[1] == [0, 1, 2, 2, 2, 2]
    assert spy(environment, horizon=7, batch=3)[1] == [0, 1, 2, 0, 1, 2, 0]
    assert np.mean(spy(environment, horizon=3000, delay=stats.poisson(10))[1]) == pytest.approx(
        10, abs=0.3
    )


def test_a_model_gives_its_reward_and_a_cost_is_negated():
    with pm.Model() as model:
        chance = pm.Beta("p", 1, 1, shape=2)[index()]
        pm.Bernoulli("failed", chance, observed=[0])
        pm.Deterministic("cost", 20 * chance + 1)
    costs = bb.RewardModel(model, {"arm": [0, 1]}, "cost", minimize=True)
    environment = bb.Environment.from_model(costs, {"p": [0.3, 0.1]})
    seen, _ = spy(environment, horizon=2000)
    assert set(seen) == {-1, -21}
    assert seen.mean() == pytest.approx(-7, abs=4.5 * 20 * np.sqrt(0.21 / 2000))
    result = simulate(environment, {"TS": bb.Bandit(costs)}, horizon=500, runs=2)
    np.testing.assert_allclose(result.regret[..., -1], 4 * result.pulls.sel(arm=0))
    assert result.pulls.sel(arm=1).min() > 400


def test_a_run_starts_from_what_the_bandit_has_learned():
    bandits = {
        "TS": bb.Bandit(bb.bernoulli_model(list(COINS))),
        "UCB": bb.Bandit(list(COINS), bb.UCB()),
    }
    for bandit in bandits.values():
        bandit.learn({"arm": list("ABC"), "reward": [1, 0, 0], "n": [999] * 3}, count="n")
    assert (
        simulate(bb.Environment.from_distributions(COINS), bandits, horizon=50, runs=2).regret.max()
        == 0
    )


@pytest.mark.slow
def test_contexts_from_a_model_and_from_labelled_data():
    x, model = np.random.default_rng(0).normal(size=(300, 2)), bb.linear_model(2, 2, noise_sd=0.5)
    bandits = {
        "TS": bb.Bandit(model),
        "LinUCB": bb.Bandit(model, bb.LinUCB()),
        "blind": bb.Bandit([0, 1], bb.UCB()),
    }
    for environment in (
        bb.Environment.from_labelled(x, 1 * (x[:, 0] > 0)),
        bb.Environment.from_model(model, {"weights": np.eye(2)}, {"x": x}),
        bb.Environment.from_model(
            model, {"weights": np.eye(2)}, lambda rng, n: {"x": rng.normal(size=(n, 2))}
        ),
    ):
        regret = simulate(environment, bandits, horizon=400, runs=2).summary()["regret"]
        assert max(regret["TS"], regret["LinUCB"]) < regret["blind"] / 3


def test_distributions_keep_their_labels_and_may_be_tables():
    table = stats.rv_discrete(values=([0, 4], [0.75, 0.25]))
    environment = bb.Environment.from_distributions(pd.Series({"A": table, "B": stats.norm()}))
    assert environment.arms == ["A", "B"]
    assert spy(environment, horizon=2000)[0].mean() == pytest.approx(1, abs=4.5 * np.sqrt(3 / 2000))


def test_ratings_are_resampled():
    seen, _ = spy(
        bb.Environment.from_ratings({"arm": list("BABA"), "reward": [9, 1, 9, 4]}), horizon=2000
    )
    assert set(seen) == {1, 4}
    assert seen.mean() == pytest.approx(2.5, abs=4.5 * 1.5 / np.sqrt(2000))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (
            lambda: bb.Environment.from_model(emax_model(), {"base": 0}),
            "exactly 'base', 'top', 'ed50'",
        ),
        (
            lambda: bb.Environment.from_model(bb.bernoulli_model(1), {"p": [1.5]}),
            "'p' in theta is outside",
        ),
        (lambda: bb.Environment.from_model(bb.linear_model(1, 2), None), "must have rows of 'x'"),
        (lambda: bb.Environment.from_distributions([stats.cauchy()]), "finite mean"),
        (lambda: bb.Environment.from_distributions([stats.bernoulli]), "frozen"),
        (lambda: bb.Environment.from_distributions(3), "a dict or a list"),
        (lambda: coins(delay=stats.poisson), "delay must be"),
        (lambda: coins(n_jobs="2"), "n_jobs"),
        (lambda: bb.bounds.linucb(features=2, horizon=1, delta=50), "delta"),
        (lambda: coins(delay=-1), "delay"),
        (lambda: coins(checkpoints=[9999]), "past the horizon"),
        (
            lambda: simulate(
                bb.Environment.from_distributions(COINS),
                {"x": bb.Bandit([1], bb.UCB())},
                horizon=1,
                runs=1,
            ),
            "has the arms 1",
        ),
        (
            lambda: simulate(
                bb.Environment.from_distributions([stats.uniform()]),
                {"x": bb.Bandit(bb.bernoulli_model(1))},
                horizon=1,
                runs=1,
            ),
            "whole number",
        ),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_results_save_and_load(tmp_path):
    result, path = coins(), tmp_path / "study.nc"
    result.save(path)
    loaded = bb.SimulationResult.load(path)
    np.testing.assert_array_equal(loaded.regret, result.regret)
    assert loaded.summary().equals(result.summary())
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        bb.SimulationResult.load(path)


def test_a_file_of_format_1_opens():
    result = bb.SimulationResult.load(
        Path(__file__).parents[1] / "fixtures" / "simulation_format_1.nc"
    )
    assert result.pulls.sel(policy="A/B é", run=0).to_series().to_dict() == {2.5: 2, "007": 8}
    assert result.regret.sel(run=1, round=10).item() == 2


def test_the_plot_shows_names_as_they_are():
    ax = coins().plot()
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"\$UCB\$", "_random"]
    assert len(ax.collections) == 2


@pytest.fixture
def folder(tmp_path):
    """Made-up files in GroupLens's format: one busy user, and one with too few ratings."""
    (folder := tmp_path / "ml-1m").mkdir()
    movies = [
        f'{m}::"Café": part {m} (1999)::{["Drama", "Comedy"][m % 2]}\n' for m in range(1, 301)
    ]
    (folder / "movies.dat").write_text("".join(movies), "latin-1")
    (folder / "users.dat").write_text("1::F::18::4::02139\n2::M::25::7::55117-12\n")
    ratings = [f"1::{m}::{2 + 3 * (m % 2)}::0\n" for m in range(1, 301)] + ["2::1::3::0\n"]
    (folder / "ratings.dat").write_text("".join(ratings))
    return folder


def test_movielens_from_a_folder_a_zip_and_a_server(folder, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for file in folder.iterdir():
            archive.writestr(f"ml-1m/{file.name}", file.read_bytes().replace(b"\n", b"\r\n"))
    handler, cache = partial(SimpleHTTPRequestHandler, directory=tmp_path), tmp_path / "cache"
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(OSError, match="could not download"):
            bb.load_movielens(f"{url}/absent.zip", cache=cache)
        with pytest.raises(ValueError, match="did not give a zip"):
            bb.load_movielens(f"{url}/ml-1m/users.dat", cache=cache)
        assert not list(cache.iterdir())
        bb.load_movielens(f"{url}/data.zip", cache=cache)
        server.shutdown()
    for source in (folder, tmp_path / "data.zip", f"{url}/data.zip"):
        data = bb.load_movielens(source, cache=cache)
        assert data.means.to_dict("index") == {"18-24 student": {"Comedy": 5, "Drama": 2}}
        assert len(data.training) == len(data.held_out) == 150


def test_movielens_as_notepad_saves_it(folder):
    clean = bb.load_movielens(folder)
    for file in list(folder.iterdir()):
        file.write_text(file.read_text("latin-1"), "utf-8-sig", newline="\r\n")
        file.rename(file.with_suffix(".DAT"))
    assert bb.load_movielens(folder).training.equals(clean.training)


@pytest.mark.parametrize(
    ("line", "message"), [("1::2", "format"), ("1::2::x::0", "format"), ("9::2::3::0", "user 9")]
)
def test_a_damaged_movielens_file_is_named(folder, line, message):
    with (folder / "ratings.dat").open("a") as file:
        file.write(line)
    with pytest.raises(ValueError, match=f"ratings.dat .*{message}"):
        bb.load_movielens(folder)


@pytest.mark.slow
def test_structure_pays_on_movielens():
    from benchmarks.structured import contenders

    data = bb.load_movielens(shared("ml-1m"))
    assert data.means.shape == (pytest.approx(105, abs=4), 18)
    regret = simulate(
        data.environment("18-24 student"), contenders(data.means), horizon=5000, runs=4
    ).summary()["regret"]
    assert regret["TS-C"] < regret["TS"] < regret["UCB-C"] < regret["UCB"]
