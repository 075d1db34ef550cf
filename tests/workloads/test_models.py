"""Saved models."""

import subprocess
import zipfile

import numpy as np
import pytest

from orchestrator.errors import InputError
from orchestrator.model.run import Settings
from orchestrator.workloads import find_workloads
from orchestrator.workloads.model.inputs import ModelInput, planned_inputs

TOKENS = ModelInput("serving_default_tokens:0", [None, None], "int32")
IMAGE = ModelInput("image", [None, 8, 8], "float32")
SAVING = """
import tensorflow as tf
model = tf.keras.Sequential([tf.keras.layers.Dense(4, input_shape=(3,))])
model.save("net.h5")
model.save("net")
open("net.tflite", "wb").write(tf.lite.TFLiteConverter.from_keras_model(model).convert())
"""


def test_an_open_dimension_is_asked_for_and_then_taken():
    with pytest.raises(InputError, match="--shape serving_default_tokens:0=128"):
        planned_inputs([IMAGE, TOKENS], Settings(), None)
    plan = planned_inputs([IMAGE, TOKENS], Settings(shapes=["64"]), None)
    assert plan == ([[None, 8, 8], [None, 64]], [], [1, 8, 32])


def test_inputs_come_from_a_file_by_name_and_must_fit(tmp_path):
    np.savez(file := tmp_path / "in.npz", tokens=np.zeros((5, 7)), image=np.zeros((5, 8, 8)))
    plan = planned_inputs([IMAGE, TOKENS], Settings(batch_sizes=[2]), file)
    assert plan == ([[None, 8, 8], [None, 7]], ["image", "tokens"], [2])
    np.savez(file, np.zeros((5, 9, 8)))
    with pytest.raises(InputError, match=r"\(9, 8\) do not fit"):
        planned_inputs([IMAGE], Settings(), file)


def test_a_fixed_batch_is_the_only_one():
    fixed = ModelInput("x", [4, 3], "float32")
    assert planned_inputs([fixed], Settings(), None).batch_sizes == [4]
    with pytest.raises(InputError, match="only batches of 4"):
        planned_inputs([fixed], Settings(batch_sizes=[8]), None)


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"", "is damaged"), (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull")],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, content, said):
    (tmp_path / "NET.H5").write_bytes(content)
    with pytest.raises(InputError, match=said):
        find_workloads([tmp_path / "NET.H5"])


@pytest.mark.tensorflow
def test_three_formats_give_their_figures_and_weights_stay_out(verdiff, named_environment):
    python = named_environment("tf2.3").executable
    subprocess.run([python, "-c", SAVING], cwd=verdiff.folder, check=True, capture_output=True)
    options = ["--budget", "0.01", "--batch-size", "2", "-k", "Batch", "--no-profile"]
    outcome = verdiff.compare("net.h5", "net", "net.tflite", *options, sides=["tf2.3", "tf2.3"])
    assert len(outcome.cases) == 3
    for found in outcome.cases.values():
        assert found["output"] == "equal"
        assert found["throughput"] == pytest.approx(2 / found["time"]["seconds"])
    with zipfile.ZipFile(outcome.folder / "bundle.zip") as bundle:
        assert not [name for name in bundle.namelist() if name.startswith("data/")]
    asked = verdiff.run("rerun", "out/bundle.zip", typed="n\n")
    assert asked.stdout.index("Loading a model can run") < asked.stdout.index("[y/N]")
    (verdiff.folder / "net.h5").unlink()
    assert "--include-model" in verdiff.run("rerun", "out/bundle.zip", typed="n\n").stderr
