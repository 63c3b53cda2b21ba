import numpy as np

import tfdsl as td
from tfdsl.core.ir.graph import capture


def names(*outputs):
    return [step.op.name for step in capture(outputs).graph.steps]


def test_equal_pure_nodes_are_merged():
    x = td.asarray([1.0])
    assert names(td.exp(x + 1) * td.exp(x + 1)).count("exp") == 1


def test_placeholders_are_never_merged():
    a, b = (td.placeholder("", td.Float32) for _ in range(2))
    assert float(td.run(-a - -b, [td.feed(a, 1.0), td.feed(b, 5.0)])) == 4


def test_literals_that_are_equal_to_python_are_kept_apart():
    x = td.asarray(1.0)
    assert [float(y) for y in td.run([x / 0.0, x / -0.0])] == [np.inf, -np.inf]


def test_a_graph_holds_no_data_and_no_names():
    def graph(data, name):
        x = td.placeholder(name, td.Float32)
        return capture([td.ones(x.shape) * x + td.asarray(data)]).graph

    assert graph(1.0, "a") == graph(2.0, "b")


def test_cost_is_linear_in_distinct_nodes():
    x = td.asarray(1.0, td.Float64)
    for _ in range(200):
        x = x + x
    assert len(names(x)) == 201
    assert float(x) == 2.0**200
