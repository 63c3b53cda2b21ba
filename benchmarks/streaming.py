"""Training on sharded TFRecords of PNG images: memory at two sizes, and throughput against Keras.

Three programs read the same files, shuffle them with the same buffer, decode and shift each image,
and train the same network with Adam: `fit` on `from_records`, and both `fit` and Keras on one
hand-written `tf.data` pipeline. Each runs in a new process, on small images and on larger ones.
Throughput is that of the median of the last four epochs, by when "auto" has chosen its backend.
Each includes the start of its pipeline.
Memory is the peak resident size over one epoch, on the graph backend. It needs Linux.
"""

import argparse
import itertools
import multiprocessing
import re
import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import tensorflow as tf
from attrs import frozen

import tfdsl as td
from tfdsl.io import Feature
from tfdsl.nn import Conv2d, Dense

SHARDS, BATCH, BUFFER, EPOCHS = 8, 64, 500, 12
# The side of an image, and the number of images.
CASES = {32: 3840, 96: 960}
MARGINS = (4, 4), (4, 4), (0, 0)
Bytes = td.Tensor[td.Kind, td.String]


@frozen
class Stored:
    png: Annotated[Bytes, "", Feature("image/encoded")]
    label: Annotated[td.I32, "", Feature("image/class/label")]


@frozen
class Images:
    pixels: Annotated[td.F32, "n side side 3"]
    labels: Annotated[td.I64, "n"]


def write_shards(folder, side, count):
    images, records = np.random.default_rng(0).integers(0, 64, (200, side, side, 3), np.uint8), []
    for i, png in enumerate(tf.io.encode_png(images)):
        example = tf.train.Example()
        example.features.feature["image/encoded"].bytes_list.value.append(png.numpy())
        example.features.feature["image/class/label"].int64_list.value.append(i % 10)
        records.append(example.SerializeToString())
    for k in range(SHARDS):
        with tf.io.TFRecordWriter(f"{folder}/{side}-{count}-{k:05}-of-{SHARDS:05}") as writer:
            for i in range(k, count, SHARDS):
                writer.write(records[i % len(records)])
    return f"{folder}/{side}-{count}-*"


def read_png(png, side):
    return tf.ensure_shape(tf.io.decode_png(png, 3), (side, side, 3))


def records(pattern, side):
    @td.io.from_tensorflow(lambda png: read_png(png, side))
    def decode_png(png: Annotated[Bytes, ""]) -> td.U8: ...

    def augment(example, key):
        pixels = td.astype(decode_png(example.png), td.Float32) / 255
        padded, corner = td.pad(pixels, MARGINS), td.random.randint(key, (2,), 0, 9)
        shifted = td.dynamic_slice(padded, (corner[0], corner[1], 0), (side, side, 3))
        return shifted, td.astype(example.label, td.Int64)

    options = {"shuffle": td.random.key(1), "buffer": BUFFER, "drop_last": True}
    return td.data.from_records(pattern, Stored, Images, BATCH, decode=augment, **options)


def pipeline(pattern, side):
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }

    def augment(record):
        example = tf.io.parse_single_example(record, features)
        padded = tf.pad(
            tf.cast(read_png(example["image/encoded"], side), tf.float32) / 255, MARGINS
        )
        return tf.image.random_crop(padded, (side, side, 3)), example["image/class/label"]

    return (
        tf.data.Dataset.list_files(pattern)
        .interleave(tf.data.TFRecordDataset, SHARDS, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(BUFFER)
        .map(augment, tf.data.AUTOTUNE)
        .batch(BATCH, drop_remainder=True)
        .prefetch(tf.data.AUTOTUNE)
    )


def train_tfdsl(data, side, epochs, mark, **options):
    def loss(model, batch, key):
        pixels, labels = td.tree.leaves(batch)
        x = td.nn.relu(model[1](td.nn.relu(model[0](pixels))))
        logits = model[2](td.rearrange(x, "n h w c -> n (h w c)"))
        return td.mean(td.nn.cross_entropy(logits, labels))

    a, b, c = td.random.split(td.random.key(0), 3)
    first, second = Conv2d.init(a, 3, 16, 4, 2, 1), Conv2d.init(b, 16, 32, 4, 2, 1)
    model, optimizer = (first, second, Dense.init(c, 2 * side * side, 10)), td.optim.adam(1e-3)
    step, state = td.train.descent(loss, optimizer), (model, optimizer.init(model))
    td.train.fit(step, state, data, epochs=epochs, progress=False, stop=lambda _: mark(), **options)


def train_keras(data, side, epochs, mark):
    import keras

    convolutions = [keras.layers.Conv2D(n, 4, 2, "same", activation="relu") for n in (16, 32)]
    model = keras.Sequential([*convolutions, keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: mark())
    model.fit(data, epochs=epochs, verbose=0, shuffle=False, callbacks=[callback])


PROGRAMS = {
    "Keras on tf.data": (train_keras, pipeline),
    "fit on tf.data": (train_tfdsl, pipeline),
    "fit on from_records": (train_tfdsl, records),
}


def epoch_seconds(name, pattern, side):
    (train, read), ends = PROGRAMS[name], []
    train(read(pattern, side), side, EPOCHS, lambda: ends.append(time.perf_counter()))
    return np.median(np.diff(ends)[-4:])


def throughputs(name, patterns):
    return {side: CASES[side] / epoch_seconds(name, each, side) for side, each in patterns.items()}


def peak_megabytes(pattern, side):
    # "auto" would compile for XLA only in the longer run, which takes memory of its own.
    train_tfdsl(records(pattern, side), side, 1, lambda: False, backend="graph")
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def in_new_process(f, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(f, arguments)


def report_memory(folder, side=96):
    for count in (CASES[side], 10 * CASES[side]):
        peak = in_new_process(peak_megabytes, pattern := write_shards(folder, side, count), side)
        stored = sum(x.stat().st_size for x in Path(folder).glob(Path(pattern).name)) / 2**20
        print(f"{count} images in {stored:.0f} MB of files: peak memory {peak:.0f} MB", flush=True)


def report_throughput(folder):
    patterns = {side: write_shards(folder, side, count) for side, count in CASES.items()}
    rates = {name: in_new_process(throughputs, name, patterns) for name in PROGRAMS}
    for side, name in itertools.product(CASES, PROGRAMS):
        rate, base = rates[name][side], rates["Keras on tf.data"][side]
        print(f"{side}x{side}, {name}: {rate:.0f} images a second, {rate / base:.2f} of Keras")


def main():
    reports = {"memory": report_memory, "throughput": report_throughput}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=reports)
    only = parser.parse_args().only
    for name in [only] if only else reports:
        with tempfile.TemporaryDirectory() as folder:
            reports[name](folder)


if __name__ == "__main__":
    main()
