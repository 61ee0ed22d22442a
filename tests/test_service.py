"""The manual's service, run as it says, with two workers on loopback."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import bayesbandits as bb

ROOT = Path(__file__).parents[1]
# Only so that the test can tell the workers apart.
PROBE = '\napp.get("/worker")(lambda: os.getpid())\n'


@pytest.fixture
def workers(tmp_path):
    """A client for each worker: a connection that is kept alive stays with one."""
    httpx = pytest.importorskip("httpx")
    page = (ROOT / "docs/serving.md").read_text("utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.S)[1]
    (tmp_path / "service.py").write_text(code + PROBE, "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--workers 2 --port {port} --timeout-keep-alive 120 --timeout-worker-healthcheck 120"
    server = subprocess.Popen(
        [sys.executable, "-m", "uvicorn", "service:app", *options.split()],
        cwd=tmp_path,
        env=os.environ | {"JOURNAL": "ads.db"},
    )
    settings = {"timeout": 60, "trust_env": False, "limits": httpx.Limits(keepalive_expiry=120)}
    clients, deadline = {}, time.monotonic() + 120
    try:
        while len(clients) < 2:
            assert server.poll() is None
            assert time.monotonic() < deadline
            client = httpx.Client(base_url=f"http://127.0.0.1:{port}", **settings)
            try:
                if clients.setdefault(client.get("/worker").json(), client) is client:
                    continue
            except httpx.ConnectError:
                pass
            client.close()
            time.sleep(0.1)
        yield list(clients.values())
        assert [client.get("/worker").json() for client in clients.values()] == list(clients)
    finally:
        for client in clients.values():
            client.close()
        server.terminate()
        server.wait(60)


@pytest.mark.slow
def test_two_workers_share_one_experiment(workers, tmp_path):
    shown = []
    for visit in range(40):
        one, other = workers[visit % 2], workers[1 - visit % 2]
        chosen, retried = (w.post(f"/visits/{visit}?mobile=true").json() for w in (one, other))
        assert chosen == retried
        shown.append(chosen["ad"])
        if chosen["ad"] == "bold":
            assert [w.post(f"/visits/{visit}/click").status_code for w in (other, one)] == [200] * 2

    refused = workers[0].post("/visits/unknown/click")
    assert (refused.status_code, "unknown" in refused.json()["error"]) == (400, True)
    for worker in workers:
        table = worker.get("/summary?mobile=true").json()
        assert table["bold"]["pulls"] == shown.count("bold") > 0
    model = bb.logistic_model(["plain", "bold", "video"], n_features=2)
    assert bb.Bandit(model, journal=tmp_path / "ads.db").history()["arm"].tolist() == shown
