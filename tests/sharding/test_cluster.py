"""Two workers in separate network namespaces."""

import pytest

from benchmarks import cluster
from tests.ops.harness import on_request


@on_request
def test_workers_share_the_records_and_resume_after_the_link_is_cut(tmp_path):
    if not cluster.can_make_namespaces():
        pytest.skip("needs iproute2 and the privilege to make network namespaces")
    figures = cluster.measure(tmp_path)
    # Both read the one record of the last batch, since a worker with no rows needs its shapes.
    assert figures["share of records read"] == [501 / 1001] * 2
    assert max(figures["share of bytes read"]) < 0.55
    for source in ("records", "arrays"):
        assert figures[f"{source}: distance"] < 1e-5
        assert all(1 <= ratio < 1.2 for ratio in figures[f"{source}: sent / gradients"])
    for error in figures["errors"]:
        assert "another worker has failed or cannot be reached" in error
    assert figures["resumed at step"] > 0 and figures["resumed: distance"] < 1e-5
