"""Reproducers of real regressions, in programs that read their data from files."""

import json
import re
import subprocess
import sys

import pytest

from tests.experiments.conftest import PYTHON

POINTS = """
import csv
from shapely.geometry import Point

with open("positions.csv") as file:
    rows = [(float(east), float(north)) for east, north in csv.reader(file)]
for _ in range(300):
    places = [Point(east, north) for east, north in rows]
print(len(places))
"""

TRAINING = """
import numpy as np
from tensorflow import keras

series = keras.Input((30, 4))
state = keras.layers.LSTM(16, name="quarterly_memory")(series)
keras.Model(series, keras.layers.Dense(1)(state)).save("forecaster.h5")
np.save("sales.npy", np.random.RandomState(0).normal(size=(200, 30, 4)).astype("float32"))
"""
SERVING = """
import numpy as np
import tensorflow as tf

forecaster = tf.keras.models.load_model("forecaster.h5", compile=False)
for week in np.load("sales.npy")[:60]:
    forecaster.predict(week[None], verbose=0)
print("served")
"""


def test_the_notebook_installs_both_sides_and_prints_the_ratio(verdiff):
    verdiff.write("positions.csv", "".join(f"{n}.5171,{n}.2893\n" for n in range(100)))
    verdiff.write("job.py", POINTS)
    ends = ["--good", "shapely==2.0.7", "--bad", "shapely==2.1.0", "--python", PYTHON]
    outcome = verdiff.run("reduce", "job.py", *ends, "--out", "out")
    assert outcome.summary["reproducer"]["lines"] <= 12, outcome.stdout
    notebook = verdiff.write("elsewhere/repro.ipynb", (outcome.folder / "repro.ipynb").read_text())
    command = [sys.executable, "-c", "from nbclient.cli import main; main()", "--inplace", notebook]
    subprocess.run(command, cwd=notebook.parent, check=True, timeout=600)
    outputs = json.loads(notebook.read_text())["cells"][-1]["outputs"]
    printed = "".join(text for each in outputs for text in each["text"])
    assert re.findall(r"^shapely (\S+) Python", printed, re.MULTILINE) == ["2.0.7", "2.1.0"]
    assert float(re.search(r"Ratio: ([\d.]+)x", printed)[1]) > 1.5
    assert [each.name for each in notebook.parent.iterdir()] == ["repro.ipynb"]


@pytest.mark.tensorflow
def test_a_model_from_a_file_is_rebuilt_from_its_configuration(verdiff, named_environment):
    python = named_environment("tf1.15").executable
    training = verdiff.write("train.py", TRAINING)
    subprocess.run([python, training], cwd=training.parent, check=True, capture_output=True)
    verdiff.write("serve.py", SERVING)
    outcome = verdiff.run(
        "reduce", "serve.py", "--good", "tf1.15", "--bad", "tf2.3", "--out", "out"
    )
    source = (outcome.folder / "repro.py").read_text()
    assert outcome.summary["reproducer"]["time"]["verdict"] == "slower"
    before, after = outcome.summary["reproducer"]["cause"]["counts"]  # of traces
    assert after > before + 5
    assert "keras.Model(" in source
    assert ".predict(" in source
    assert len(source.splitlines()) <= 20
    assert not re.search("quarterly|forecaster|sales|week|load", source)
