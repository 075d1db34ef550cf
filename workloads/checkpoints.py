"""Object-based checkpoints in eager mode.

Small variables show the bookkeeping per object; realistic ones add the cost of moving bytes.
"""

import os
import shutil
import tempfile
from typing import Any, List

import numpy as np
import tensorflow as tf

verdiff_setup_once = True

CHILDREN = 5
SHAPES = {"small": (2, 2), "realistic": (256, 256)}


class _Child(tf.Module):  # type: ignore[misc]
    def __init__(self, value: Any) -> None:
        super().__init__()
        self.kernel = tf.Variable(value)


class _Model(tf.Module):  # type: ignore[misc]
    """Makes five children at once and five more on its first call, as a Keras model does."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self._value = value
        self._built = False
        self._add_children("early")

    def __call__(self) -> None:
        if not self._built:
            self._add_children("lazy")
            self._built = True

    def _add_children(self, kind: str) -> None:
        for index in range(CHILDREN):
            setattr(self, f"{kind}_{index}", _Child(self._value))

    def kernels(self) -> List[Any]:
        names = (f"{kind}_{index}" for kind in ("early", "lazy") for index in range(CHILDREN))
        return [getattr(self, name).kernel for name in names]


class _Saved:
    """A checkpoint on disk, and other initial values so that a lost restore shows in the result."""

    verdiff_cpus = 1
    param_names = ["size"]

    def setup(self, size: str) -> None:
        tf.compat.v1.enable_eager_execution()
        self.initial = tf.constant(np.full(SHAPES[size], -1, np.float32))
        model = _Model(self.initial)
        model()
        for number, kernel in enumerate(model.kernels(), start=1):
            kernel.assign(np.full(SHAPES[size], number, np.float32))
        self.folder = tempfile.mkdtemp()
        self.checkpoint = tf.train.Checkpoint(model=model)
        self.path = self.checkpoint.write(os.path.join(self.folder, "model"))

    def teardown(self, size: str) -> None:
        shutil.rmtree(self.folder)


class Build(_Saved):
    params = [list(SHAPES)]

    def time_no_restore(self, size: str) -> Any:
        """Build a module of ten children and restore nothing."""
        model = _Model(self.initial)
        model()
        return model.kernels()


class Restore(_Saved):
    params = [list(SHAPES)]

    def time_after_create(self, size: str) -> Any:
        """Build a module of ten children, then restore them all."""
        model = _Model(self.initial)
        model()
        tf.train.Checkpoint(model=model).restore(self.path)
        return model.kernels()


class LazyRestore(_Saved):
    params = [list(SHAPES)]

    def time_on_create(self, size: str) -> Any:
        """Restore five children, and five more as the module's first call makes them."""
        model = _Model(self.initial)
        checkpoint = tf.train.Checkpoint(model=model)
        checkpoint.restore(self.path)
        model()
        return model.kernels()


class RawRestore(_Saved):
    params = [list(SHAPES)]

    def setup(self, size: str) -> None:
        super().setup(size)
        dtypes = tf.train.load_checkpoint(self.path).get_variable_to_dtype_map()
        self.keys = sorted(dtypes)
        self.dtypes = [dtypes[key] for key in self.keys]

    def time_all_keys(self, size: str) -> Any:
        """Read every key of a checkpoint with one `RestoreV2` op, without any objects."""
        tensors = tf.raw_ops.RestoreV2(
            prefix=self.path,
            tensor_names=self.keys,
            shape_and_slices=[""] * len(self.keys),
            dtypes=self.dtypes,
        )
        # The one string is the serialized object graph, whose bytes depend on the version.
        return [tensor for tensor in tensors if tensor.dtype != tf.string]


class Save(_Saved):
    params = [list(SHAPES)]

    def time_write(self, size: str) -> None:
        """Write a module of ten children to a new folder, and delete the folder."""
        # Writing over the last files would time the disk: ext4 flushes a file that replaces one.
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            self.checkpoint.write(os.path.join(folder, "model"))
