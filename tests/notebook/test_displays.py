"""What `td.describe` and a notebook show."""

import base64
import io
import itertools
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from attrs import frozen
from PIL import Image

import tfdsl as td

HOSTILE = "<script>alert('\"&')</script>"


class Page(HTMLParser):
    def __init__(self, x):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(td.describe(x)._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def named(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]

    def pictures(self):
        data = (base64.b64decode(img["src"].partition(",")[2]) for img in self.named("img"))
        return [np.asarray(Image.open(io.BytesIO(each))) for each in data]


def test_an_expression_shows_its_ops_and_the_shapes_between_them():
    x = td.placeholder("b 3", td.Float32)
    page = Page(td.nn.relu(x @ td.variable(td.ones((3, 2)), name="w")) * 2 + x[:, :2])
    assert page.texts[0] == 'Tensor[Build, Float32] "b 2"'
    assert {"placeholder", "w", "matmul", "relu", "2", '"b 3"', '"3 2"'} <= set(page.texts)
    boxes = [[float(box[key]) for key in ("y", "x", "width")] for box in page.named("rect")]
    assert len(boxes) == 8
    for a, b in itertools.pairwise(sorted(boxes)):
        assert a[0] < b[0] or a[1] + a[2] < b[1]


def test_a_long_expression_is_cut():
    x = td.ones(2)
    for _ in range(5000):
        x = td.sin(x) + x
    assert len(Page(x).named("rect")) == 30
    assert str(td.describe(x)).endswith("\n30 of 10,002 nodes")


def test_fresh_weights_do_not_crowd_out_a_model():
    layers = [td.nn.Dense.init(key, 3, 3) for key in td.random.split(td.random.key(0), 4)]
    x = td.placeholder("n 3", td.Float32)
    for layer in layers:
        x = td.nn.relu(layer(x))
    assert Page(x).texts.count("matmul") == 4 and "placeholder" in Page(x).texts


def test_any_graph_can_be_laid_out():
    rng = np.random.default_rng(0)
    for _ in range(100):
        xs = [td.asarray([1.0]), td.placeholder("1", td.Float32)]
        for _ in range(rng.integers(40)):
            xs.append(td.unstack(td.stack([xs[i] for i in rng.integers(len(xs), size=3)]))[1] + 1)
        assert 1 <= len(Page(xs[-1]).named("rect")) <= 30


def test_a_value_shows_statistics_and_a_heat_map():
    page = Page(np.float32([[-2, 0, 2], [np.nan, np.inf, 1]]))
    assert "min -2, mean 0.25, max 2, std 1.479, 1 NaN, 1 infinite" in page.texts
    (picture,) = page.pictures()
    assert picture[0].tolist() == [[40, 90, 190], [235, 235, 235], [200, 50, 40]]
    assert picture[1, :2].tolist() == [[255, 0, 255]] * 2


def test_images_keep_their_colours():
    images = np.random.default_rng(0).integers(0, 200, (20, 9, 8, 3), np.uint8)
    page = Page(images)
    assert np.abs(np.array(page.pictures(), int) - images[:8]).max() <= 1
    assert "the first 8 of 20" in page.texts[-1]


@pytest.mark.parametrize(
    "data",
    [
        np.zeros((0, 3)),
        np.array(1),
        np.array([True, False]),
        np.array([b"a" * 10**6, b"\xff"], object),
        np.array([1j, 2]),
        np.array([np.nan, np.nan]),
        np.array([-1.7e308, 1.7e308]),
        np.ones((3, 2), td.BFloat16.type),
        np.ones([2] * 16, np.int8),
        np.ones((3000, 3000), np.float32),
    ],
    ids=lambda data: f"{data.dtype}{list(data.shape)}",
)
@pytest.mark.filterwarnings("error")
def test_any_value_has_a_short_display(data):
    x = td.asarray(data)
    assert len(x._repr_html_()) < 20_000 and len(str(td.describe(x))) < 2000


@frozen
class Net:
    layers: tuple[td.nn.Dense, ...]
    activation: object = td.nn.relu


def test_a_model_shows_its_layers_and_counts():
    layer = td.nn.Dense.init(td.random.key(0), 784, 10)
    assert str(td.describe(Net((layer,)))).splitlines() == [
        "Net: 7,850 elements in 2 tensors",
        "layers      tuple              7,850",
        "  [0]       Dense              7,850",
        '    kernel  Float32  "784 10"  7,840',
        '    bias    Float32  "10"         10',
        "activation  relu",
    ]
    assert "7,840" in layer._repr_html_() and "7,850" in td.ListOf(layer)._repr_html_()
    large = str(td.describe(Net((layer,) * 40))).splitlines()
    assert large[0] == "Net: 314,000 elements in 80 tensors" and len(large) == 44


@pytest.mark.parametrize(
    "make",
    [
        lambda: {HOSTILE: td.ones(1)},
        lambda: [td.ones(1), HOSTILE],
        lambda: type(HOSTILE, (list,), {})([td.ones(1)]),
        lambda: td.asarray([HOSTILE]),
        lambda: td.placeholder("", td.String) == HOSTILE,
        lambda: eval(compile("td.ones(1) + 1", HOSTILE, "eval")),
    ],
)
def test_a_name_stays_text(make):
    page = Page(make())
    assert not page.named("script") and any("<script>" in text for text in page.texts)


def test_displaying_does_not_load_tensorflow():
    program = (
        "import sys, tfdsl as td; x = td.asarray([1.0, 2.0])\n"
        "for each in (x, x + 1, td.nn.Dense.init(td.random.key(0), 2, 3)): each._repr_html_()\n"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.parametrize(
    ("x", "shown"),
    [(td.asarray([[1.5, 2.5]]), "[[1.5, 2.5]]"), (td.exp(td.ones(2)), "%1 = exp(%0)")],
    ids=["value", "expression"],
)
def test_without_the_extra_a_tensor_shows_as_text_and_names_it(x, shown, monkeypatch):
    for module in ("PIL.Image", "fast_sugiyama"):
        monkeypatch.setitem(sys.modules, module, None)
    page = Page(x)
    text = "".join(page.texts)
    assert shown in text and 'pip install "tfdsl[notebook]"' in text
    assert not page.named("img") and not page.named("svg")
