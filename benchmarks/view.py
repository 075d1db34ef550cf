"""What the private view costs."""

import json
import statistics
import subprocess
from collections.abc import Iterator

from benchmarks.running import OLD, Bench, Row
from orchestrator.files import remove_tree
from orchestrator.locations import WORKER
from orchestrator.measure.host.scratch import scratch_folder
from orchestrator.measure.protection.view_plan import plan_view, usual_places

_PAIRS = 7
_CHILDREN = 40
_PROGRAM = """
import glob, json, os, sys, time
orders = json.load(sys.stdin)
sys.path.append(orders["package"])
from worker.protection import view
if orders["view"]:
    view.enter(orders["view"], orders["layers"])
def timed(action):
    began = time.process_time()
    action()
    return time.process_time() - began
def read():
    for path in glob.glob(orders["files"] + "/*"):
        with open(path, "rb") as file:
            file.read()
def fork():
    for number in range(orders["children"]):
        if os.fork() == 0:
            if orders["view"]:
                view.enter(orders["view"], orders["layers"] + str(number))
            os._exit(0)
        assert os.wait()[1] == 0
began = time.monotonic()
fork()
seconds = {"a child, wall": (time.monotonic() - began) / orders["children"]}
seconds["a child, CPU"] = sum(os.times()[2:4]) / orders["children"]
seconds["import, CPU"] = timed(lambda: __import__(orders["module"]))
seconds["5,000 files of 4 kB, first read, CPU"] = timed(read)
seconds["the same again, CPU"] = timed(read)
print(json.dumps(seconds))
"""


def cost_of_the_view(bench: Bench) -> Iterator[Row]:
    python = bench.build(OLD)
    with scratch_folder() as scratch:
        files, layers = scratch / "files", scratch / "layers"
        files.mkdir()
        for number in range(5000):
            (files / str(number)).write_bytes(bytes(4096))
        view = plan_view([*usual_places(), python], [layers], [])
        orders = {"package": str(WORKER.parent), "files": str(files), "module": "tensorflow"}
        found: dict[bool, list[dict[str, float]]] = {False: [], True: []}
        for viewed in [False, True] * _PAIRS:
            layers.mkdir()
            more = {"view": viewed and view, "layers": str(layers / "n"), "children": _CHILDREN}
            text = json.dumps(orders | more).encode()
            command = [str(python), "-B", "-c", _PROGRAM]
            printed = subprocess.run(command, input=text, capture_output=True, check=True).stdout
            found[viewed].append(json.loads(printed))
            remove_tree(layers)
    for label in found[False][0]:
        plain, through = (statistics.median(each[label] for each in found[v]) for v in found)
        yield Row(label, f"{plain * 1000:.1f} ms plain, {through * 1000:.1f} ms in a view")
