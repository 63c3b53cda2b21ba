"""tests/examples/test_scripts.py checks the example's types."""

from examples import pinn


def test_it_is_within_a_thousandth_of_the_exact_solution():
    assert pinn.main() < 1e-3
