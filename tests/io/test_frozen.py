"""Loading a checkpoint that lacks its frozen weights, or that has their moments."""

import pytest

import tfdsl as td
from tests.train.test_stopping import LOSS, fit, start


def test_the_whole_model_is_loaded_only_with_its_frozen_weights(tmp_path):
    run, best = tmp_path / "run", td.train.BestCheckpoint(tmp_path / "best", minimize=LOSS)
    state, _ = fit(checkpoint=run, best=best, save_frozen=False)
    assert td.tree.equal(td.io.load(best.path, like=start()), state)
    loaded = td.io.load(run, like={"state": start()[:1]}, partial=True)
    assert td.tree.equal(loaded["state"][0], state[0])
    with pytest.raises(td.io.MismatchError, match="state/0/base"):
        td.io.load(run, like={"state": start(2.0)[:1]}, partial=True)
    variables = td.variables(start())
    td.io.restore(best.path, variables)
    assert td.tree.equal(td.run(variables.read()), state)


def test_a_state_with_moments_for_frozen_weights_is_loaded_and_restored(tmp_path):
    """Version 0.1.0 made the state of `freeze` with the `init` of the optimizer inside it."""
    model = start(3.0)[0]
    td.io.save(tmp_path, (model, td.optim.adam(0.1).init(model)))
    assert td.tree.equal(td.io.load(tmp_path, like=start()), start(3.0))
    variables = td.variables(start())
    td.io.restore(tmp_path, variables)
    assert td.tree.equal(td.run(variables.read()), start(3.0))
