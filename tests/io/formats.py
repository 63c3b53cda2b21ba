"""Each format as a pair of functions that write and read one number, for tests of them all."""

import os
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
import pytest

import tfdsl as td


class Format(NamedTuple):
    suffix: str
    writer: Callable
    reader: Callable

    def write(self, path, n):
        self.writer(os.fspath(path) + self.suffix, n)

    def read(self, path):
        """The number, which every part of the file must agree on."""
        (n,) = set(self.reader(os.fspath(path) + self.suffix))
        return n


def tree(n):
    return {"n": n, "parts": [np.full(2, n, np.float32)] * 3}


def _save(path, n):
    td.io.save(path, tree(n))


def _load(path):
    found = td.io.load(path, like=tree(0))
    return [found["n"], *np.ravel(found["parts"])]


def _export(path, n):
    w = td.asarray([float(n)])

    def f(x: Annotated[td.F32, "1"]) -> Annotated[td.F32, "2"]:
        # The weight is stored among the variables, and the number in the graph.
        return td.concat([x * w, x * n])

    td.io.export_saved_model(path, f)


def _import(path):
    @td.io.import_saved_model(path)
    def f(x: Annotated[td.F32, "1"]) -> Annotated[td.F32, "2"]: ...

    return f(td.ones(1)).numpy()


FORMATS = {
    "v2": Format("", _save, _load),
    "safetensors": Format(".safetensors", _save, _load),
    "v1": Format("", lambda path, n: td.io.save_v1(path, tree(n)), _load),
    "shards": Format("", lambda path, n: td.io.save_v1(path, tree(n), shards=2 + n % 2), _load),
    "served": Format("", _export, _import),
    "records": Format(
        "",
        lambda path, n: td.io.write_records(path, [b"%d" % n] * 2),
        lambda path: map(int, td.io.read_records(path)),
    ),
}
each_format = pytest.mark.parametrize("form", FORMATS.values(), ids=FORMATS)


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]
