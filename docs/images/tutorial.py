"""Runs the tutorial, and writes its output and plots into the page. Run as: make picture"""

import re
from contextlib import redirect_stdout
from io import StringIO
from itertools import count
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[1] / "tutorial.md"
plt.rcParams.update({"figure.figsize": (7, 3), "figure.constrained_layout.use": True})
scope, numbers = {}, count(1)


def run(block):
    with redirect_stdout(StringIO()) as printed:
        exec(block["code"], scope)
    if plt.get_fignums():
        path = Path(__file__).with_name(f"tutorial_{next(numbers)}.png")
        plt.savefig(path, dpi=90, metadata={"Software": None})
        plt.close()
    output = "".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines())
    return f"```python\n{block['code']}```\n" + (f"\n```text\n{output}```\n" if output else "")


blocks = re.compile(r"```python\n(?P<code>.*?)```\n(\n```text\n.*?```\n)?", re.S)
PAGE.write_text(blocks.sub(run, PAGE.read_text("utf-8")), "utf-8")
