"""A study gives the same result when it is spread over a cluster, or stopped and resumed."""

import os
import signal
from functools import partial

import joblib
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import bayesbandits as bb
from bayesbandits.simulation.study import Study
from tests.support import emax_model

MODEL = bb.linear_model(3, n_features=2)


def normal_contexts(rng, n):
    return {"x": rng.normal(size=(n, 2))}


def simulate(contexts=normal_contexts, policy=None, **settings):
    environment = bb.Environment.from_model(MODEL, None, contexts)
    bandits = {"TS": bb.Bandit(MODEL, policy), "UCB": bb.Bandit(range(3), bb.UCB())}
    usual = {"horizon": 60, "runs": 8, "seed": 0, "delay": stats.poisson(2), "progress": False}
    return bb.simulate(environment, bandits, **usual | settings)


def assert_same(one, other):
    xr.testing.assert_identical(one.regret, other.regret)
    xr.testing.assert_identical(one.pulls, other.pulls)


@pytest.fixture(scope="module")
def studies():
    """An exact engine with a lambda, and particles, with the results of playing them serially."""
    emax = emax_model()
    curve = bb.Environment.from_model(emax, None), {"smc": bb.Bandit(emax)}
    calls = [
        partial(simulate, lambda rng, n: normal_contexts(rng, n), runs=5),
        partial(bb.simulate, *curve, horizon=8, runs=3, seed=0, progress=False),
    ]
    return [(call, call()) for call in calls]


@pytest.mark.sweep("threading")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["sequential", "threading", "loky", "multiprocessing"])
def test_each_backend_gives_the_serial_result(backend, studies):
    with threadpool_limits(2), joblib.parallel_config(backend=backend):
        before = threadpool_info()
        for call, serial in studies:
            assert_same(call(n_jobs=2), serial)
        assert [pool for pool in before if pool not in threadpool_info()] == []


@pytest.mark.slow
def test_dask_gives_the_serial_result_even_when_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = str(tmp_path / "killed")

    def deadly(rng, n):
        if os.environ.get("MAY_DIE") and not os.path.exists(marker):
            open(marker, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"x": rng.normal(size=(n, 2))}

    serial = simulate(deadly)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, local_directory=tmp_path, **options) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(simulate(deadly, n_jobs=-1), serial)
        client.run(lambda: os.environ.update(MAY_DIE="1"))
        assert_same(simulate(deadly, n_jobs=-1), serial)
    assert os.path.exists(marker)


@pytest.mark.slow
def test_a_stopped_study_goes_on_where_it_left_off(tmp_path, monkeypatch):
    path, run, played = tmp_path / "study.nc", Study.run, []

    def stopping(study, number):
        if study.plan.horizon == 60:
            played.append(number)
            if played == list(range(6)):
                raise KeyboardInterrupt
        return run(study, number)

    whole = simulate(runs=10)
    monkeypatch.setattr(Study, "run", stopping)
    with pytest.raises(KeyboardInterrupt):
        simulate(resume=path)
    assert bb.SimulationResult.load(path).regret.sizes["run"] == 5
    simulate(resume=path)
    assert_same(simulate(resume=path, runs=10), whole)
    assert np.array_equal(simulate(resume=path, runs=2).regret, whole.regret[:, :2])
    assert played == [0, 1, 2, 3, 4, 5, 5, 6, 7, 8, 9]


@pytest.mark.sweep("change0-*", "change4-*")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "another seed"),
        ({"seed": None}, "needs a seed"),
        ({"horizon": 61}, "another horizon"),
        ({"delay": stats.poisson(30)}, "another delay"),
        ({"policy": bb.ThompsonSampling(scale=0.999)}, "another set of bandits"),
        ({"contexts": lambda rng, n: {"x": rng.random((n, 2))}}, "another environment"),
    ],
)
def test_another_study_is_refused(change, message, tmp_path):
    simulate(resume=(path := tmp_path / "study.nc"), runs=1)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        simulate(resume=path, **change)
    assert path.read_bytes() == before
