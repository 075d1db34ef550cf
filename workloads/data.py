"""`tf.data` pipelines, each with and without a standard remedy.

A call makes a new iterator and drains it. Functions are traced once, in `setup`. Sleeps stand for
waiting on storage; everything else is computed.
"""

import os
import tempfile
import time
from typing import Any, Iterator, List

import numpy as np
import tensorflow as tf

from ._arrays import seeded

verdiff_setup_once = True

EPOCHS = 5
OPEN_SECONDS = 0.002
RECORD_SECONDS = 0.0005
STAGE_SECONDS = 0.001


def _mapped(dataset: Any, function: Any, **options: Any) -> Any:
    # These functions have no control flow, and converting one takes longer than the rest of setup.
    unconverted = tf.autograph.experimental.do_not_convert()(function)
    return dataset.map(unconverted, **options)


def _untuned(dataset: Any) -> Any:
    """Without autotuning, whose thread can hold up a closing iterator for longer than a call."""
    options = tf.data.Options()
    if hasattr(options, "autotune"):
        options.autotune.enabled = False
    else:
        options.experimental_optimization.autotune = False
    return dataset.with_options(options)


def _costly(size: int) -> Any:
    """A map function that inverts a matrix, which no version spreads over several threads."""
    matrix = tf.constant(seeded(size, size) + size * np.eye(size, dtype=np.float32))
    return lambda record: tf.reduce_sum(tf.linalg.inv(matrix * tf.cast(record + 1, tf.float32)))


def _read_records() -> Iterator[int]:
    time.sleep(OPEN_SECONDS)
    for record in range(3):
        time.sleep(RECORD_SECONDS)
        yield record


def _slow_stage(record: Any) -> Any:
    def wait(value: Any) -> Any:
        time.sleep(STAGE_SECONDS)
        return value

    return tf.numpy_function(wait, [record], tf.int64)


def _drain(dataset: Any) -> List[Any]:
    return [element.numpy() for element in dataset]


class Cache:
    params = [["none", "memory", "file"]]
    param_names = ["cache"]
    verdiff_reference = {"cache": "none"}
    verdiff_cpus = 1

    def setup(self, cache: str) -> None:
        tf.compat.v1.enable_eager_execution()
        source = tf.data.Dataset.from_generator(_read_records, tf.int64, ())
        self.records = _untuned(_mapped(source, _costly(96)))

    def time_epochs(self, cache: str) -> Any:
        """Five epochs over a slow generator and a costly map, starting with an empty cache."""
        if cache == "file":
            with tempfile.TemporaryDirectory() as folder:
                return _drain(self.records.cache(os.path.join(folder, "cache")).repeat(EPOCHS))
        records = self.records.cache() if cache == "memory" else self.records
        return _drain(records.repeat(EPOCHS))


class BatchOrder:
    params = [["map_first", "batch_first"]]
    param_names = ["order"]
    verdiff_reference = {"order": "map_first"}
    verdiff_cpus = 1

    def setup(self, order: str) -> None:
        tf.compat.v1.enable_eager_execution()
        lines = tf.data.Dataset.from_tensor_slices([f"{n},{n % 7},{n / 4},1" for n in range(512)])

        def parse(text: Any) -> Any:
            return tf.stack(tf.io.decode_csv(text, [[0.0]] * 4), axis=-1)

        if order == "map_first":
            self.batches = _untuned(_mapped(lines, parse).batch(128))
        else:
            self.batches = _untuned(_mapped(lines.batch(128), parse))

    def time_parse_csv(self, order: str) -> Any:
        """Parse 512 CSV lines one by one and batch them, or batch them and parse each batch."""
        return _drain(self.batches)


class ParallelMap:
    params = [["sequential", "parallel"]]
    param_names = ["map"]
    verdiff_reference = {"map": "sequential"}

    def setup(self, mode: str) -> None:
        tf.compat.v1.enable_eager_execution()
        decode = _costly(128)
        # Calling Python makes the map stateful. Recent versions parallelise only stateless maps
        # unasked, so the gain here is one that a pipeline with default options gets too.
        records = _mapped(
            tf.data.Dataset.range(8),
            lambda record: decode(tf.reshape(_slow_stage(record), ())),
            num_parallel_calls=4 if mode == "parallel" else None,
        )
        self.records = _untuned(records)

    def time_map(self, mode: str) -> Any:
        """A map that waits and then computes, over eight records, one or four at a time."""
        return _drain(self.records)


class Prefetch:
    params = [["none", "prefetch"]]
    param_names = ["buffer"]
    verdiff_reference = {"buffer": "none"}

    def setup(self, buffer: str) -> None:
        tf.compat.v1.enable_eager_execution()
        records = _mapped(tf.data.Dataset.range(8), _slow_stage)
        # Between two stages, because recent versions add a prefetch to the end of any pipeline.
        if buffer == "prefetch":
            records = records.prefetch(2)
        self.records = _untuned(_mapped(records, _slow_stage))

    def time_two_stages(self, buffer: str) -> Any:
        """Eight records through two slow stages, with and without a prefetch between them."""
        return _drain(self.records)
