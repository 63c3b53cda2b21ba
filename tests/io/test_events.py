import numpy as np
import pytest

import tfdsl as td


def events(tf, writer):
    return list(map(tf.compat.v1.Event.FromString, td.io.read_records(writer.path)))


def test_events_follow_the_header_in_order(tmp_path, tf):
    with td.io.EventWriter(tmp_path) as writer:
        for step in (10, 222, 8):
            writer.write(td.io.merge_summaries(), step)
    header, *rest = events(tf, writer)
    assert list(tmp_path.iterdir()) == [writer.path] and header.file_version == "brain.Event:2"
    assert [event.step for event in rest] == [10, 222, 8]
    with pytest.raises(ValueError, match="is closed"):
        writer.write(td.io.scalar_summary("late", 1.0), 9)


def test_a_graph_follows_the_header(tmp_path, tf):
    graph = td.io.export_graph({"nothing": td.no_op()})
    with td.io.EventWriter(tmp_path) as writer:
        writer.write_graph(graph)
    assert tf.compat.v1.GraphDef.FromString(events(tf, writer)[1].graph_def) == graph


def test_tensorboard_reads_every_kind(tmp_path, tf, tensorboard):
    @td.function
    def summaries(x):
        return td.io.merge_summaries(
            td.io.scalar_summary("mean", td.mean(x)),
            td.io.histogram_summary("all", x),
            td.io.image_summary("picture", x, limit=1),
        )

    x = td.reshape(td.arange(12.0), (2, 2, 3, 1)) / 5
    with td.io.EventWriter(tmp_path) as writer:
        writer.write(summaries(x), 4)
        writer.write_graph({"total": td.sum(x)})
    seen = tensorboard(tmp_path)
    assert [(e.step, e.value) for e in seen.Scalars("mean")] == [(4, pytest.approx(1.1))]
    assert seen.Histograms("all")[0].histogram_value.num == 12
    pixels = tf.io.decode_png(seen.Images("picture/image")[0].encoded_image_string)
    np.testing.assert_array_equal(pixels[..., 0], [[0, 51, 102], [153, 204, 255]])
    assert "total" in [node.name for node in seen.Graph().node]


def test_a_summary_of_the_wrong_shape_is_refused():
    with pytest.raises(td.ShapeError, match="needs a scalar"):
        td.io.scalar_summary("loss", td.ones(2))
    with pytest.raises(td.ShapeError, match="with c 1, 3 or 4"):
        td.io.image_summary("picture", td.ones((1, 3, 8, 8)))
