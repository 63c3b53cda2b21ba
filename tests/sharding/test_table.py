"""Each case of the table, with each of its sizes split: it is refused, or is as on one device."""

import re
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tests.ops import harness
from tests.ops.table import CASES, FAMILIES, SIZES
from tfdsl.core.signatures import Signature
from tfdsl.core.trees.flatten import flatten
from tfdsl.runtime.jit.calls import Call
from tfdsl.runtime.jit.traces import Trace
from tfdsl.runtime.options import Distribution


def uses(case, name):
    shapes = " ".join(x.shape for x in case.inputs.values())
    return name in (*case.sizes, *re.findall(r"\w+", shapes))


def function_of(cases, gradients):
    """It takes a tensor that has all the sizes, and then the inputs of each case."""
    names = [(i, name) for i, case in enumerate(cases) for name in case.inputs]

    def body(sized, **given):
        sizes = dict(zip(SIZES, sized.shape, strict=True))
        results = []
        for i, case in enumerate(cases):
            inputs = {name: given[f"{name}{i}"] for name in case.inputs}
            results.append(outputs(case, inputs, sizes, gradients))
        return results

    parameters = "".join(f", {name}{i}" for i, name in names)
    passed = "".join(f", {name}{i}={name}{i}" for i, name in names)
    f = eval(f"lambda sized{parameters}: body(sized{passed})", {"body": body})
    f.__annotations__ = {"sized": Annotated[td.Mask, " ".join(SIZES)]} | {
        f"{name}{i}": Annotated[td.Tensor, cases[i].inputs[name].shape] for i, name in names
    }
    data = [harness.tensors_of(cases[i])[name] for i, name in names]
    return f, [td.asarray(np.zeros(tuple(SIZES.values()), bool)), *data]


def outputs(case, inputs, sizes, gradients):
    def values(inputs):
        return harness.as_tuple(harness.evaluate(case.source, inputs | sizes))

    def total(inputs):
        floats = [td.real(y) if issubclass(y.dtype, td.Complex) else y for y in values(inputs)]
        sums = [td.sum(td.sin(y)) for y in floats if issubclass(y.dtype, td.Floating)]
        return sum((td.astype(y, td.Float64) for y in sums), td.zeros((), td.Float64))

    wanted = gradients and case.gradient and inputs
    return (*values(inputs), *(td.grad(total)(inputs).values() if wanted else ()))


def is_accepted(case, strategy, name):
    f, data = function_of([case], False)
    atoms, structure = flatten((tuple(data), {}))
    try:
        call = Call(Signature(f, {}), atoms, structure)
        Trace(f, call, None, Distribution(strategy, name))
    except td.ShapeError as error:
        assert "split" in str(error), f"{case}: {error}"
        return False
    return True


def recorded(name):
    """Each line of the file has the sizes that a strategy can split, and then the case."""
    lines = Path(__file__).with_name("accepted.txt").read_text().splitlines()
    return {case for sizes, case in (line.split(maxsplit=1) for line in lines) if name in sizes}


@pytest.mark.parametrize("name", SIZES)
def test_a_strategy_accepts_exactly_the_recorded_cases(name, mirrored):
    relevant = [case for case in CASES if uses(case, name)]
    accepted = {str(case) for case in relevant if is_accepted(case, mirrored(2), name)}
    assert accepted == recorded(name)
    assert all(str(case) in accepted for case in relevant if case.elementwise)


# "a" is the first axis of most inputs.
SPLITS = [pytest.param(name, marks=() if name == "a" else harness.on_request) for name in SIZES]


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize("family", FAMILIES)
def test_what_is_not_refused_is_as_on_one_device(family, name, mirrored):
    strategy = mirrored(4 if harness.EXHAUSTIVE else 2)
    known = recorded(name)
    accepted = [case for case in FAMILIES[family] if str(case) in known]

    def check(cases):
        f, data = function_of(cases, harness.EXHAUSTIVE)
        got = td.function(f, strategy=strategy, split=name)(*data)
        wanted = td.function(f, backend="graph")(*data) if harness.EXHAUSTIVE else None
        for i, case in enumerate(cases):
            expected = harness.expected_of(case, harness.arrays_of(case))
            if wanted:
                expected += [y.numpy() for y in wanted[i][len(expected) :]]
            yield case, harness.compare(got[i], got[i], expected, 1e-7)

    harness.check_together(harness.sample(accepted, 11), check)
