"""Models in the usual style are proved, and their mutants that crash are not."""

from benchmarks import mutations
from tests.ops.harness import sample


def test_the_models_run_and_are_proved(command_cache):
    sources = list(mutations.SOURCES.values())
    assert list(map(mutations.crash, sources)) == [None] * 10
    assert mutations.verdicts(sources, command_cache) == ["passed"] * 10


def test_no_mutant_that_crashes_passes(command_cache):
    found = [mutant for model in mutations.SOURCES for mutant in mutations.mutants(model)]
    crashing = [mutant.source for mutant in sample(found, 20) if mutations.crash(mutant.source)]
    verdicts = mutations.verdicts(crashing, command_cache)
    assert len(crashing) > 40 and "passed" not in verdicts
    assert verdicts.count("unproved") <= 0.05 * len(crashing)
