"""Training on sharded TFRecords of PNG images: memory at two sizes, and throughput against Keras.

Both sides read the same files, shuffle them with the same buffer, decode and shift each image, and
train the same network with Adam. Keras gets a hand-written `tf.data` pipeline. Each case runs in a
new process. Throughput is that of the best whole epoch after the first, with the pipeline's start.
Memory is the peak resident size of a process that trains for one epoch. It needs Linux.
"""

import argparse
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

SHARDS, BATCH, BUFFER, EPOCHS = 8, 128, 2000, 3
Bytes = td.Tensor[td.Kind, td.String]


@frozen
class Stored:
    png: Annotated[Bytes, "", Feature("image/encoded")]
    label: Annotated[td.I32, "", Feature("image/class/label")]


@frozen
class Images:
    pixels: Annotated[td.F32, "n 32 32 3"]
    labels: Annotated[td.I32, "n"]


@td.io.from_tensorflow(lambda png: tf.io.decode_png(png, 3))
def decode_png(png: Annotated[Bytes, ""]) -> Annotated[td.U8, "32 32 3"]: ...


def write_shards(folder, count):
    chance, records = np.random.default_rng(0), []
    for i, png in enumerate(tf.io.encode_png(chance.integers(0, 64, (500, 32, 32, 3), np.uint8))):
        example = tf.train.Example()
        example.features.feature["image/encoded"].bytes_list.value.append(png.numpy())
        example.features.feature["image/class/label"].int64_list.value.append(i % 10)
        records.append(example.SerializeToString())
    for k in range(SHARDS):
        with tf.io.TFRecordWriter(f"{folder}/{count}-{k:05}-of-{SHARDS:05}") as writer:
            for i in range(k, count, SHARDS):
                writer.write(records[i % len(records)])
    return f"{folder}/{count}-*"


def train_tfdsl(pattern, epochs, mark):
    def augment(example, key):
        padded = td.pad(
            td.astype(decode_png(example.png), td.Float32) / 255, ((4, 4), (4, 4), (0, 0))
        )
        corner = td.random.randint(key, (2,), 0, 9)
        return td.dynamic_slice(padded, (corner[0], corner[1], 0), (32, 32, 3)), example.label

    def loss(model, batch, key):
        x = td.nn.relu(model[1](td.nn.relu(model[0](batch.pixels))))
        logits = model[2](td.rearrange(x, "n h w c -> n (h w c)"))
        return td.mean(td.nn.cross_entropy(logits, batch.labels))

    a, b, c, order = td.random.split(td.random.key(0), 4)
    model = Conv2d.init(a, 3, 16, 4, 2, 1), Conv2d.init(b, 16, 32, 4, 2, 1), Dense.init(c, 2048, 10)
    options = {"decode": augment, "shuffle": order, "buffer": BUFFER, "drop_last": True}
    data = td.data.from_records(pattern, Stored, Images, BATCH, **options)
    optimizer = td.optim.adam(1e-3)
    step, state = td.train.descent(loss, optimizer), (model, optimizer.init(model))
    td.train.fit(step, state, data, epochs=epochs, progress=False, stop=lambda _: mark())


def train_keras(pattern, epochs, mark):
    import keras

    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }

    def augment(record):
        example = tf.io.parse_single_example(record, features)
        pixels = tf.ensure_shape(tf.io.decode_png(example["image/encoded"], 3), (32, 32, 3))
        padded = tf.pad(tf.cast(pixels, tf.float32) / 255, ((4, 4), (4, 4), (0, 0)))
        return tf.image.random_crop(padded, (32, 32, 3)), example["image/class/label"]

    data = (
        tf.data.Dataset.list_files(pattern)
        .interleave(tf.data.TFRecordDataset, SHARDS, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(BUFFER)
        .map(augment, tf.data.AUTOTUNE)
        .batch(BATCH, drop_remainder=True)
        .prefetch(tf.data.AUTOTUNE)
    )
    convolutions = [keras.layers.Conv2D(n, 4, 2, "same", activation="relu") for n in (16, 32)]
    model = keras.Sequential([*convolutions, keras.layers.Flatten(), keras.layers.Dense(10)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    callback = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: mark())
    model.fit(data, epochs=epochs, verbose=0, shuffle=False, callbacks=[callback])


def measure(train, pattern, epochs):
    """The seconds of each epoch after the first, and the peak megabytes."""
    ends = []
    train(pattern, epochs, lambda: ends.append(time.perf_counter()))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return np.diff(ends), int(peak) / 1024


def in_new_process(*arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=12_800, help="at the smaller size")
    count = parser.parse_args().images
    with tempfile.TemporaryDirectory() as folder:
        patterns = {n: write_shards(folder, n) for n in (count, 10 * count)}
        for n, pattern in patterns.items():
            stored = sum(x.stat().st_size for x in Path(folder).glob(f"{n}-*")) / 2**20
            peak = in_new_process(train_tfdsl, pattern, 1)[1]
            print(f"{n} images ({stored:.0f} MB of files): peak memory {peak:.0f} MB", flush=True)
        rates = {}
        for name, train in (("tfdsl", train_tfdsl), ("Keras", train_keras)):
            seconds = in_new_process(train, patterns[count], EPOCHS + 1)[0]
            rates[name] = count // BATCH * BATCH / seconds.min()
            print(f"{name}: {rates[name]:.0f} images a second", flush=True)
        print(f"Throughput of tfdsl over Keras: {rates['tfdsl'] / rates['Keras']:.2f}")


if __name__ == "__main__":
    main()
