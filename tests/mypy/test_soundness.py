"""A program that is clean under `unknown-shape` raises no `ShapeError`, and keeps its word."""

from tests.mypy.random_programs import judge


def test_no_wrong_program_is_clean_and_many_right_ones_are(command_cache):
    judged = judge(range(150), command_cache)
    wrong = [(program, verdict) for program, verdict in judged if program.fault]
    right = [verdict for program, verdict in judged if not program.fault]
    assert len(wrong) > 40
    assert [program for program, verdict in wrong if verdict == "passed"] == []
    assert right.count("passed") > len(right) / 2
