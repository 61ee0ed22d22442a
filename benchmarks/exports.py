"""`bayesbandits recommend` on made-up exports, with no model file.

`tails` counts false winners among heavy-tailed outcomes, `segments` measures the regret of `--by`,
and `speed` times a million rows beside `pandas.read_csv`.
"""

import json
import sys
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesbandits.cli import main
from bayesbandits.cli.logs.columns import LogFile
from bayesbandits.cli.logs.tables import read_plain

# How each law draws n users with `lift` times the mean, and the users an arm for a 30% lift.
LAWS = {
    "negative binomial": (
        lambda r, n, lift: r.negative_binomial(0.3, 0.3 / (0.3 + 5 * lift), n),
        2000,
    ),
    "log-normal counts": (lambda r, n, lift: (lift * r.lognormal(2.5, 1.3, n)).astype(int), 2000),
    "95% zeros, Pareto": (
        lambda r, n, lift: (r.binomial(1, 0.05 * lift, n) * 5 * (1 + r.pareto(1.5, n))).round(2),
        100_000,
    ),
}


def recommend(path: Path, table: pd.DataFrame | None, *options: str) -> pd.DataFrame:
    if table is not None:
        table.to_csv(path, index=False)
    with redirect_stdout(StringIO()) as printed:
        main(["recommend", str(path), "--json", *options])
    return pd.DataFrame(json.loads(printed.getvalue())["arms"])


def tails(path: Path) -> None:
    for number, (name, (draw, enough)) in enumerate(LAWS.items()):
        rng = np.random.default_rng(number)
        for sizes, lift, runs in (
            ((2000, 2000), 1, 200),
            ((200, 4000), 1, 50),
            ((enough,) * 2, 1.3, 50),
        ):
            wins = 0
            for _ in range(runs):
                values = np.concatenate([draw(rng, sizes[0], 1), draw(rng, sizes[1], lift)])
                table = pd.DataFrame({"variant": np.repeat(["A", "B"], sizes), "value": values})
                best = recommend(path, table, "--outcome", "value")["p_best"]
                wins += (best.max() if lift == 1 else best[1]) > 0.99
            print(f"{name}, {sizes} users, × {lift}: over 0.99 in {wins} of {runs}", flush=True)


def segments(path: Path, runs: int = 20) -> None:
    """Three arms in 20 segments, which have from 10 to 10,000 visitors an arm."""
    sizes = np.geomspace(10_000, 10, 20).round().astype(int)
    for interaction in 0.1, 0.15, 0.3:
        regrets = []
        for seed in range(runs):
            rng = np.random.default_rng(seed)
            logits = -2.5 + rng.normal(0, 0.5, (20, 1)) + rng.normal(0, 0.2, 3)
            rates = expit(logits + rng.normal(0, interaction, (20, 3)))
            clicks = rng.binomial(sizes[:, None], rates)
            table = pd.DataFrame(
                {
                    "region": np.repeat([f"r{i}" for i in range(20)], 3),
                    "variant": np.tile(list("ABC"), 20),
                    "impressions": sizes.repeat(3),
                    "clicks": clicks.ravel(),
                }
            )
            pooled = recommend(path, table, "--by", "region")["allocation"].to_numpy()
            single = recommend(path, table)["allocation"].to_numpy()
            # This is what the command gives for each segment's own file, in far less time.
            draws = rng.beta(1 + clicks, 1 + sizes[:, None] - clicks, (10_000, 20, 3))
            alone = (draws == draws.max(2, keepdims=True)).mean(0)
            gaps = rates.max(1, keepdims=True) - rates
            shares = pooled.reshape(20, 3), single, alone
            regrets.append([np.average((own * gaps).sum(1), weights=sizes) for own in shares])
        clicks = pd.DataFrame(regrets, columns=["by", "one for all", "each alone"]) * 10_000
        clicks = clicks.join(clicks.iloc[:, 1:].sub(clicks["by"], axis=0).add_suffix(" - by"))
        print(f"Clicks lost in 10,000 visitors, with an interaction sd of {interaction}")
        print(clicks.agg(["mean", "sem"]).round(1), flush=True)


def speed(path: Path, n: int = 10**6) -> None:
    rng = np.random.default_rng(0)
    clicks = pd.DataFrame({"variant": rng.choice(["control", "new"], n)})
    clicks["outcome"] = rng.binomial(1, 0.1, n)
    others = {
        "user_id": rng.permutation(n),
        "time": pd.date_range("2024", periods=n, freq="s"),
        "country": rng.choice(["US", "DE", "FR"], n),
    }
    texts = {
        "session": [f"{number:032x}" for number in rng.integers(2**63, size=n)],
        "page": pd.Series(rng.integers(5000, size=n)).map("/shop/item/{}".format),
        "seconds": rng.exponential(40, n).round(1),
    }
    amounts = {"outcome": rng.lognormal(3, 1, n).round(2)}
    for name, changes in {
        "clicks": {},
        "amounts": amounts,
        "clicks and three other columns": others,
        "amounts and six other columns": others | texts | amounts,
    }.items():
        clicks.assign(**changes).to_csv(path, index=False)
        contenders = {
            "read_csv": partial(pd.read_csv, path),
            "our reading": partial(read_plain, LogFile(path, {})),
            "the command": partial(recommend, path, None),
        }
        times = {label: [] for label in contenders}
        for label, work in [*contenders.items()] * 5:
            start = process_time()
            work()
            times[label].append(process_time() - start)
        medians = pd.DataFrame(times).median()
        shown = (f"{k} {t:.2f} s ({t / medians.iloc[0]:.1f}×)" for k, t in medians.items())
        print(f"{name}: {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for study in sys.argv[1:] or ["tails", "segments", "speed"]:
            {"tails": tails, "segments": segments, "speed": speed}[study](Path(folder, "log.csv"))
