"""Files written by plain TensorFlow, in the layouts of well-known data sets."""

from typing import Annotated

import numpy as np
import tensorflow as tf
from attrs import frozen

import tfdsl as td
from tfdsl.io import Feature

Bytes = td.Tensor[td.Kind, td.String]


def feature(values):
    values = np.asarray(values).ravel() if not isinstance(values, bytes) else [values]
    if isinstance(values, list):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if values.dtype.kind == "f":
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def example(features, lists=None):
    context = tf.train.Features(feature={k: feature(x) for k, x in features.items()})
    if lists is None:
        return tf.train.Example(features=context).SerializeToString()
    steps = {
        k: tf.train.FeatureList(feature=[feature(x) for x in rows]) for k, rows in lists.items()
    }
    lists = tf.train.FeatureLists(feature_list=steps)
    return tf.train.SequenceExample(context=context, feature_lists=lists).SerializeToString()


def write(path, records, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)
    return path


def pixels(i):
    return np.random.default_rng(i).integers(0, 256, (16, 16, 3), np.uint8)


def photo(i):
    """As ImageNet's converter writes it. Only every third has a weight."""
    features = {
        "image/encoded": tf.io.encode_png(pixels(i)).numpy(),
        "image/class/label": i,
        "image/format": b"PNG",
    }
    return example(features | ({} if i % 3 else {"image/weight": 0.5}))


def write_photos(folder, counts, compression=""):
    """Shards of unequal length, named as TFDS names them."""
    starts = np.cumsum([0, *counts])
    for k in range(len(counts)):
        path = f"{folder}/photos-train.tfrecord-{k:05}-of-{len(counts):05}"
        write(path, [photo(i) for i in range(*starts[k : k + 2])], compression)
    return f"{folder}/photos-train.tfrecord-*"


@frozen
class Photo:
    png: Annotated[Bytes, "", Feature("image/encoded")]
    label: Annotated[td.I32, "", Feature("image/class/label")]
    weight: Annotated[td.F32, "", Feature("image/weight", default=1.0)]


@frozen
class Photos:
    pixels: Annotated[td.F32, "n 16 16 3"]
    labels: Annotated[td.I32, "n"]
    weights: Annotated[td.F32, "n"]


def _decode_png(png):

    return tf.io.decode_png(png, 3)


@td.io.from_tensorflow(_decode_png)
def decode_png(png: Annotated[Bytes, ""]) -> Annotated[td.U8, "16 16 3"]: ...


def augment(photo: Photo, key: td.random.Key):
    noisy = td.astype(decode_png(photo.png), td.Float32) + td.random.uniform(key) / 2
    return noisy, photo.label, photo.weight


def photos(files, size, **options):
    return td.data.from_records(files, Photo, Photos, size, decode=augment, **options)


def column(batches, name):
    return [getattr(batch, name).numpy().tolist() for batch in batches]
