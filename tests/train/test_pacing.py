import pytest

from tfdsl.train._pacing import CALL_SECONDS, MAX_STEPS, Pace


def settle(fixed, each, slowdowns=(), limit=MAX_STEPS):
    """The steps of each of 30 calls. The first ones are slowed, as by a compilation."""
    pace, counts = Pace(), []
    for i in range(30):
        counts.append(steps := min(pace.steps, limit))
        pace.record(steps, (fixed + steps * each) * (slowdowns[i] if i < len(slowdowns) else 1))
    return counts


@pytest.mark.parametrize("each", [1e-3, 0.02, 0.1])
def test_a_call_takes_about_the_target(each):
    assert CALL_SECONDS / 2 < settle(1e-3, each)[-1] * each <= CALL_SECONDS


@pytest.mark.parametrize("slowdowns", [(), (2,), (10,), (1, 2, 2, 2)])
def test_a_slow_step_has_a_call_to_itself(slowdowns):
    counts = settle(0.01, 0.5, slowdowns)
    assert max(counts) <= 4 and max(counts[10:]) == 1


@pytest.mark.parametrize("fixed", [0.1, 0.3, 5])
def test_a_large_fixed_cost_is_shared_by_many_steps(fixed):
    assert settle(fixed, 1e-4)[-1] == MAX_STEPS
    assert settle(fixed, 1e-4, limit=100)[-5:] == [100] * 5
