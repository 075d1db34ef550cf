"""What it costs to keep a workload from the outside."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.running import Bench, Row
from orchestrator.measure.host.scratch import scratch_folder
from orchestrator.measure.protection.supervision.supervisor import Supervisor
from orchestrator.measure.protection.supervision.writes import WriteRule

_PAIRS = 7
_PROGRAM = """
import json, os, socket, time
def timed(action, calls=2000):
    began = time.perf_counter()
    for _ in range(calls):
        action()
    return (time.perf_counter() - began) / calls
server = socket.create_server(("127.0.0.1", 0))
def connect():
    with socket.create_connection(server.getsockname()):
        server.accept()[0].close()
client = socket.create_connection(server.getsockname())
accepted = server.accept()[0]
own = socket.socket(type=socket.SOCK_DGRAM)
own.bind(("127.0.0.1", 0))
print(json.dumps({
    "A call that is not held (getppid)": timed(os.getppid, 200000),
    "A message on a TCP connection": timed(lambda: (client.sendmsg([b"x"]), accepted.recv(1))),
    "A loopback connection": timed(connect),
    "A datagram to an address": timed(lambda: (own.sendto(b"x", own.getsockname()), own.recv(1))),
    "Opening a file to write, /dev/shm guarded": timed(lambda: open("file", "w").close()),
}))
"""


def cost_of_supervision(bench: Bench) -> Iterator[Row]:
    found: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    with scratch_folder() as scratch:
        for is_held in [False, True] * _PAIRS:
            supervisor = Supervisor(is_held, WriteRule([], False) if is_held else None)
            command = [sys.executable, "-c", _PROGRAM]
            process = supervisor.launch(command, stdout=subprocess.PIPE, cwd=scratch)
            found[is_held].append(json.loads(process.communicate()[0]))
            supervisor.close()
    for label in found[False][0]:
        plain, held = (statistics.median(each[label] for each in found[h]) for h in found)
        yield Row(label, f"{plain * 1e6:.2f} µs plain, {held * 1e6:.2f} µs supervised")
