"""The harness of `benchmarks.speed`, on contenders that do no real work."""

import ast
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.speed import race, report, worker
from benchmarks.speed.workloads import WORKLOADS, Workload


def test_each_contender_has_its_builder():
    for workload in WORKLOADS:
        module, function = workload.builder.split(".")
        for name in [*workload.contenders, *workload.slow]:
            library = name.split()[0].replace("baseline", "tfdsl")
            source = Path(race.__file__).with_name(f"with_{library}") / f"{module}.py"
            names = [
                node.name if isinstance(node, ast.FunctionDef) else node.id
                for node in ast.walk(ast.parse(source.read_text()))
                if isinstance(node, ast.FunctionDef | ast.Name)
            ]
            assert function in names, (workload.name, name)


def test_a_whole_name_selects_one_workload_and_a_pattern_selects_many():
    assert [each.name for each in race.select(["MLP"])] == ["MLP"]
    assert len(race.select(["^attention"])) == 3
    with pytest.raises(SystemExit, match="No workload matches"):
        race.select(["absent"])


@pytest.mark.parametrize("starts_at", [2, 3])
def test_no_timed_call_overlaps_a_background_thread(monkeypatch, starts_at):
    """The thread starts during the warm-up, or only once timing has begun."""
    done, busy = threading.Event(), []
    thread = threading.Thread(target=done.wait, daemon=True)
    monkeypatch.setattr(threading, "enumerate", lambda: [None] + [thread] * thread.is_alive())

    def run():
        if len(busy) + 1 == starts_at:
            thread.start()
        if len(busy) == 20:
            done.set()
            thread.join()
        busy.append(thread.is_alive())

    contender = worker.Contender(run, autotunes=True)
    contender.call()
    contender.settle(0)
    while contender.time(0)[1] < 3:
        pass
    assert any(busy)
    assert not any(busy[-3 - worker.QUIET_CALLS :])


def test_answers_are_compared_with_a_peer_or_with_the_expected_one():
    answers = {"tfdsl": [1, 2.1], "baseline": [1, np.nan], "torch": [1, 2], "jax": [1, 2.001]}
    results = {name: SimpleNamespace(answer=np.array(x)) for name, x in answers.items()}
    workload = Workload("name", "builder", None, [])
    assert set(report.disagreements(workload, results)) == {"tfdsl", "baseline"}
    wrong = report.disagreements(workload._replace(expected=(1, 2.1)), results)
    assert set(wrong) == {"baseline", "torch", "jax"}
