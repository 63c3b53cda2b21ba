"""Times the check of each cell of the tour, and the display of a large expression and value."""

import statistics
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import tfdsl as td
from benchmarks.overheads import chain, seconds
from tfdsl.mypy.frontends.notebooks import read_cells
from tfdsl.notebook.extension import Checker

TOUR = Path(__file__).parents[1] / "examples" / "tour.ipynb"


def cells() -> None:
    checker = Checker()

    def check(cell: str) -> None:
        checker.ask(check=cell, tensors={}).result()
        checker.ask(ran=cell, whole=True)

    print(f"Starting: {seconds(lambda: check('pass')):.1f} s")
    for turn in range(1, 11):
        times = [seconds(partial(check, cell)) for _, cell in read_cells(TOUR)]
        if turn in (1, 10):
            median = statistics.median(times)
            print(f"Run {turn} of the tour: {median:.2f} s a cell, at most {max(times):.2f} s")
    checker.close()


def displays() -> None:
    for name, x in (
        ("An expression of 10,000 nodes", chain(td.ones(4), 10_000, td.sin)),
        ("A value of 4096 by 4096", td.asarray(np.random.default_rng(0).random((4096, 4096), "f"))),
    ):
        print(f"{name}: {max(timeit.repeat(x._repr_html_, number=1)):.2f} s at most")


if __name__ == "__main__":
    cells()
    displays()
