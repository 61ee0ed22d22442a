"""Classification tables as bandits, with an arm for each class and a reward of 1 for the right one.

The folder holds PMLB's tables as `name.tsv.gz`. Nothing is tuned, and no model sees the classes.

Usage: python -m benchmarks.bake_off FOLDER [peers] [long] [speed]
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from time import thread_time
from typing import NamedTuple

import numpy as np
import pandas as pd
from vowpalwabbit import Workspace

import bayesbandits as bb
from benchmarks.real_size import unit_rounds

SHUFFLES = range(3)
EXPLORERS = {
    "greedy": "--epsilon 0",
    "SquareCB": "--squarecb --gamma_scale 100",
    "RegCB-opt": "--regcbopt --mellowness 0.001 --cb_min_cost -1 --cb_max_cost 0",
}
# The mistakes that arXiv 2602.07767 reports for Thompson sampling on BART.
BART = {"shuttle": 107, "mushroom": 54, "magic": 1490, "adult": 1540}


class Game(NamedTuple):
    contexts: pd.DataFrame
    answers: np.ndarray
    arms: int
    seed: int


def shuffled(path: Path, rounds: int, seed: int) -> Game:
    """A column with 3 to 12 values is a category, and the other columns stay raw."""
    whole = pd.read_csv(path, sep="\t")
    answers, classes = pd.factorize(whole.pop("target"), sort=True)
    few = whole.columns[whole.nunique().between(3, 12)]
    rows = whole.astype(dict.fromkeys(few, "category"))
    rows = rows.sample(min(rounds, len(rows)), random_state=seed)
    return Game(rows.reset_index(drop=True), answers[rows.index], len(classes), seed)


def our_rounds(policy: bb.Policy, game: Game) -> Iterator[bool]:
    """Return an iterator that plays a round, and tells whether it was a mistake."""
    bandit = bb.Bandit(bb.tabular_model(game.arms, game.contexts), policy, seed=game.seed)

    def play(context: dict, answer: int) -> bool:
        decision = bandit.select(context)
        bandit.update(decision, float(decision.arm == answer))
        return decision.arm != answer

    return map(play, game.contexts.to_dict("records"), game.answers)


def vowpal_rounds(explorer: str, game: Game) -> Iterator[bool]:
    """Vowpal Wabbit gets standardised numbers and one-hot categories."""
    table = game.contexts.copy()
    for name in table.select_dtypes("number"):
        table[name] = (table[name] - table[name].mean()) / (table[name].std() or 1)
    learner = Workspace(f"--cb_explore_adf --cb_type mtr -q UA --quiet {explorer}")
    rng = np.random.default_rng(game.seed)
    for features, answer in zip(pd.get_dummies(table).to_numpy(float), game.answers, strict=True):
        terms = (f"f{j}:{value:.5g}" for j, value in enumerate(features) if value)
        example = [f"shared |U {' '.join(terms)}", *(f"|A a{k}" for k in range(game.arms))]
        chances = np.array(learner.predict(example))
        arm = rng.choice(game.arms, p=chances / chances.sum())
        example[arm + 1] = f"0:{-float(arm == answer)}:{chances[arm]} {example[arm + 1]}"
        learner.learn(example)
        yield arm != answer


def peers(folder: Path) -> None:
    players: dict[str, Callable[[Game], Iterator[bool]]] = {
        "TSUCB": partial(our_rounds, bb.TSUCB()),
        "ThompsonSampling": partial(our_rounds, bb.ThompsonSampling()),
        **{name: partial(vowpal_rounds, flags) for name, flags in EXPLORERS.items()},
    }
    shares = {}
    for path in sorted(folder.glob("*.tsv.gz")):
        games = [shuffled(path, 2000, seed) for seed in SHUFFLES]
        shares[path.name.removesuffix(".tsv.gz")] = {
            name: np.mean([list(play(game)) for game in games]) for name, play in players.items()
        }
    table = pd.DataFrame(shares).T
    table["VW's best"] = table[list(EXPLORERS)].min(axis=1)
    wins = table.lt(table["VW's best"], axis=0).sum()
    table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:.1%}".format))
    print(f"Tables ahead of VW's best: {wins[['TSUCB', 'ThompsonSampling']].to_dict()}", flush=True)


def long(folder: Path) -> None:
    for name, reported in BART.items():
        games = (shuffled(folder / f"{name}.tsv.gz", 10_000, seed) for seed in SHUFFLES)
        mistakes = [int(sum(our_rounds(bb.TSUCB(), game))) for game in games]
        print(f"{name}: {np.mean(mistakes):,.0f} {mistakes}; BART {reported:,}", flush=True)


def speed(_: Path) -> None:
    """Time 2,000 rounds with 10 arms and 20 columns, refits included, in turns with the unit."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 20))
    answers = (x @ rng.normal(size=(20, 10))).argmax(1)
    game = Game(pd.DataFrame(x).add_prefix("x"), answers, 10, 0)
    for policy in bb.TSUCB(), bb.ThompsonSampling():
        rounds, peer, seconds, units = our_rounds(policy, game), unit_rounds(), 0.0, []
        for _turn in range(20):
            start = thread_time()
            sum(islice(rounds, 100))
            seconds += thread_time() - start
            units += islice(peer, 5, 45)
        print(f"{policy}: {seconds * 500:,.0f} µs, {seconds / 2000 / np.mean(units):.2f} units")


if __name__ == "__main__":
    for part in sys.argv[2:] or ["peers", "long", "speed"]:
        {"peers": peers, "long": long, "speed": speed}[part](Path(sys.argv[1]))
