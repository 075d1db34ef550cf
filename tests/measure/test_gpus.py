"""`--device gpu` where there is none to be seen."""

import subprocess
import sys

import pytest

# What a CUDA build logs when it cannot load its libraries.
WARNING = "W tensorflow/gpu_device.cc:2256] Cannot dlopen some GPU libraries."
LIBRARY = {
    "tensorflow-2.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tensorflow\nVersion: 2.0\n",
    "tensorflow/__init__.py": "",
    "tensorflow/python/platform/test.py": "def is_built_with_cuda(): return True",
    "tensorflow/python/client/device_lib.py": f"""
import os, sys
def list_local_devices():
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") == "0":
        print({WARNING!r}, "I cpu_feature_guard.cc:1] Built for AVX2.", sep="\\n", file=sys.stderr)
    return []
""",
}


def test_the_reason_is_shown_and_an_existing_environment_is_left_alone(verdiff, tmp_path):
    prefix = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    (site,) = prefix.glob("lib/*/site-packages")
    for name, text in LIBRARY.items():
        verdiff.write(site / name, text)
    before = set(prefix.rglob("*"))
    verdiff.write("script.py", "print(1)")
    verdiff.variables["TF_CPP_MIN_LOG_LEVEL"] = "3"
    said = verdiff.compare("script.py", "--device", "gpu", sides=[prefix] * 2, expect=3).stderr
    assert "Cannot dlopen some GPU libraries." in said
    assert "AVX2" not in said
    assert set(prefix.rglob("*")) == before


@pytest.mark.tensorflow
def test_a_cpu_build_is_named_as_the_reason(verdiff):
    said = verdiff.compare("--device", "gpu", sides=["tf1.15"] * 2, expect=3).stderr
    assert "This build of TensorFlow has no CUDA support." in said
