"""Two worker processes on loopback: one is killed, both resume, and one process loads that."""

import contextlib
import subprocess
import sys
import time

import pytest

import tfdsl as td
from examples import distributed
from tests.ops.harness import on_request

# The docs promise 30 seconds. This only keeps a hang from stopping the run.
PATIENCE = 120


@contextlib.contextmanager
def workers(*arguments):
    command = [sys.executable, distributed.__file__, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    started = [subprocess.Popen(command, env=each, **options) for each in distributed.cluster(2)]
    try:
        yield started
    finally:
        for worker in started:
            worker.kill()
            worker.communicate()


@pytest.mark.parametrize("victim", [0, pytest.param(1, marks=on_request)])
def test_a_run_that_loses_a_worker_fails_clearly_and_resumes(victim, tmp_path):
    with workers("--epochs=100000", "--checkpoint", tmp_path) as started:
        while not (tmp_path / "checkpoint").exists():
            assert all(worker.poll() is None for worker in started)
            time.sleep(0.01)
        started[victim].kill()
        said = started[1 - victim].communicate(timeout=PATIENCE)[0]
        assert started[1 - victim].returncode == 1
        assert "RunError" in said and "another worker has failed or cannot be reached" in said

    steps, epochs, _ = td.io.read_checkpoint(tmp_path)["position"].numpy().tolist()
    command = [sys.executable, distributed.__file__, "--workers=2", f"--epochs={epochs + 2}"]
    resumed = subprocess.run(
        [*command, "--checkpoint", tmp_path], capture_output=True, text=True, timeout=PATIENCE
    )
    assert resumed.returncode == 0 and "of those from one process" in resumed.stdout, resumed.stderr
    assert f" {steps}/" in resumed.stderr and " 0/" not in resumed.stderr

    loaded, alone = distributed.train(epochs + 2, str(tmp_path)), distributed.train(epochs + 2)
    gaps = td.tree.leaves(td.tree.map(lambda a, b: td.max(td.abs(a - b)), loaded, alone))
    assert max(map(float, td.run(gaps))) < 1e-5


@on_request
def test_workers_that_resume_from_other_states_are_refused(tmp_path):
    distributed.train(1, str(tmp_path / "0"))
    command = [sys.executable, distributed.__file__, "--checkpoint"]
    started = [
        subprocess.Popen([*command, tmp_path / str(i)], env=each, stderr=subprocess.PIPE, text=True)
        for i, each in enumerate(distributed.cluster(2))
    ]
    for worker in started:
        assert "The workers of td.train.fit differ" in worker.communicate(timeout=PATIENCE)[1]
