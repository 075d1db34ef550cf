"""Small wheels whose cost is a sleep or an allocation, in a folder that is the only index."""

import os
import re
import sys
import zipfile

import pytest

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    folder = tmp_path / "wheels"
    folder.mkdir()
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("VERDIFF_CACHE_DIR", str(tmp_path / "cache"))

    def publish(name, version, work="pass", requires=(), top="", files=None):
        info = f"{name}-{version}.dist-info"
        needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
        needs += "".join(f"Provides-Extra: {n}\n" for n in re.findall(r"extra == '(\w+)'", needs))
        code = {f"{name}/__init__.py": f"import os, time\n{top}\ndef work():\n    {work}\n"}
        contents = {
            **(files or code),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        contents[f"{info}/RECORD"] = "".join(f"{n},,\n" for n in [*contents, f"{info}/RECORD"])
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for member, text in contents.items():
                wheel.writestr(member, text)

    return publish


@pytest.fixture
def search(verdiff):
    """The words of a search into out/."""

    def search(verb, workload, good, bad, *more):
        ends = ["--good", good, "--bad", bad]
        return [verb, workload, *ends, "--python", PYTHON, "--out", "out", *more]

    return search


@pytest.fixture
def cached_environments(tmp_path):
    return lambda: len(list(tmp_path.glob("cache/environments/*/receipt.json")))
