"""Renders `repro.ipynb`, which installs both sides, runs the reproducer and prints the ratio."""

import pprint

import nbformat
from nbformat import v4

from orchestrator.model.reproducer import ReproducerResult
from orchestrator.model.run import Manifest
from orchestrator.report.ticket import sides_of
from orchestrator.report.wording.reproducer import FILE

_INTRODUCTION = f"""Run all cells. They build two environments in a temporary folder with \
[uv](https://docs.astral.sh/uv/), and run `{FILE}` in each. This kernel gains only uv."""

_BEGIN = """%pip install --quiet uv
import os, statistics, subprocess, sys, tempfile

os.chdir(tempfile.mkdtemp())"""

_BUILD = """

def uv(*words):
    done = subprocess.run([sys.executable, "-m", "uv", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


for name, side in SIDES.items():
    uv("venv", "--no-project", "--python", side["python"], name)
    if side["packages"]:
        uv("pip", "install", "--python", f"{name}/bin/python", *side["packages"])"""

_RUN = f'''def run(name):
    # Colab's own settings do not suit another environment.
    inherited = {{k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MPLBACKEND")}}
    variables = {{**inherited, **SIDES[name]["variables"]}}
    words = [f"{{name}}/bin/python", "{FILE}"]
    return subprocess.run(words, env=variables, capture_output=True, text=True)


for name, side in SIDES.items():
    done = run(name)
    print("==", side["label"])
    print(done.stdout + (done.stderr[-2000:] if done.returncode else ""))'''

_COMPARE = """

def figure(name):
    lines = [line for line in run(name).stdout.splitlines() if line.endswith({unit!r})]
    return float(lines[-1].split()[0])


rounds = [(figure("good"), figure("bad")) for _ in range(3)]
"""
_OF_TIME = _COMPARE.format(unit=" s") + (
    'print(f"Ratio: {statistics.median(bad / good for good, bad in rounds):.2f}x as long")'
)
_OF_MEMORY = _COMPARE.format(unit=" more memory") + (
    'print(f"Difference: {statistics.median(bad - good for good, bad in rounds):.0f} MB more")'
)


def render_notebook(manifest: Manifest, result: ReproducerResult) -> str:
    sides = {
        side.word: {
            "label": side.label,
            "python": side.python,
            "packages": side.pins,
            "variables": side.variables,
        }
        for side in sides_of(manifest, result)
    }
    listed = pprint.pformat(sides, width=100, compact=True, sort_dicts=False)
    compared = {"time": _OF_TIME, "peak": _OF_MEMORY, "leak": _OF_MEMORY}.get(result.kind, "")
    sources = [_BEGIN, f"%%writefile {FILE}\n{result.source}", f"SIDES = {listed}\n{_BUILD}"]
    cells = [v4.new_markdown_cell(_INTRODUCTION), *map(v4.new_code_cell, sources)]
    cells.append(v4.new_code_cell(f"{_RUN}\n{compared}".rstrip()))
    for number, cell in enumerate(cells):
        cell["id"] = f"cell-{number}"  # so that the same run gives the same bytes
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    text: str = nbformat.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}))
    return f"{text}\n"
