"""Run the study, with a line for each run. Exit with 1 if any is over the limit or crashes."""

import argparse
import sys
import traceback
from fnmatch import fnmatch
from itertools import product
from statistics import median

from benchmarks.shares.cases import NAMES
from benchmarks.shares.feeds import FEEDS
from benchmarks.shares.runs import LIMIT, Result, run


def summarise(results: dict[str, Result], crashes: int) -> str:
    over = sum(result.gap > LIMIT for result in results.values())
    text = f"{len(results) + crashes} runs: {over} over {LIMIT}, {crashes} crashed"
    if not results:
        return text
    worst, ended = max(results, key=lambda title: results[title].gap), results.values()
    return (
        f"{text}, {sum(bool(result.warnings) for result in ended)} warned,"
        f" {sum(result.truth.doubtful for result in ended)} with a doubtful truth\n"
        f"gaps: median {median(result.gap for result in ended):.3f},"
        f" worst {results[worst].gap:.3f} ({worst})\n"
        f"CPU: {sum(result.seconds for result in ended):.0f} s in the library,"
        f" {sum(result.truth_seconds for result in ended):.0f} s for truths"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shares", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'gp*' or '*-zeros'")
    parser.add_argument("--feeds", nargs="+", choices=FEEDS, default=list(FEEDS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--list", action="store_true", help="name the models, and run nothing")
    options = parser.parse_args()
    for pattern in options.patterns:
        if not any(fnmatch(name, pattern) for name in NAMES):
            parser.error(f"no model matches {pattern!r}; --list names them")
    names = [name for name in NAMES if any(fnmatch(name, each) for each in options.patterns)]
    if options.list:
        print(*names, sep="\n")
        return 0

    results, crashes = {}, 0
    for name, feed, seed in product(names, options.feeds, options.seeds):
        title = f"{name} {feed} {seed}"
        try:
            results[title] = run(name, feed, seed)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in nutpie is no `Exception`
            crashes += 1
            traceback.print_exc(limit=-3)
            print(f"{title:46} CRASHED {error!r:.200}", flush=True)
        else:
            print(f"{title:46} {results[title]}", flush=True)
    print(summarise(results, crashes))
    return int(crashes > 0 or any(result.gap > LIMIT for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
