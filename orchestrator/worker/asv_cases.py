"""Runs one asv case, a step at a time, as the orchestrator gives it its turns."""

import fcntl
import gc
import hashlib
import os
import pickle
from time import perf_counter, process_time, sleep
from typing import Any, List, Optional

from . import asv_format, gauges, inventory, isolation, outputs, timed_loop
from .channel import Channel, Message
from .failures import Skip
from .probes import Probe

# A full collection takes 0.1 s once TensorFlow is imported, so only growth is worth one.
_GROWTH_WORTH_COLLECTING_MB = 1.0
_FEW_THREADS = 16
_SECONDS_TO_WAKE = 1e-5


def serve(channel: Channel, task: Message, probe: Optional[Probe]) -> Message:
    case = _Case(task, probe)
    isolation.pin(task["cpus" if task.get("untimed") else "timed_cpus"])
    channel.send({})
    while True:
        request = channel.receive()
        if request["do"] == "first":
            channel.send(case.first_call())
        elif request["do"] == "batch":
            case.lead_in(request.get("lead_in", 0))
            channel.send(case.batch(request["calls"], request.get("watched", False)))
        else:
            isolation.pin(task["cpus"])
            return case.finish()


def _let_threads_settle() -> None:
    """Being continued wakes every thread. With a gRPC server's, that is 3% of a batch."""
    threads = gauges.thread_count()
    if threads > _FEW_THREADS:
        sleep(min(threads * _SECONDS_TO_WAKE, 1e-3))


class _Case:
    def __init__(self, task: Message, probe: Optional[Probe]) -> None:
        self._task = task
        self._probe = probe
        self._watched_calls = 0
        module = asv_format.load(task)
        self._target = asv_format.Target(module, task["owner"], task["function"])
        self._arguments = [*self._cached(), *self._parameters()]
        gauges.release_free_heap()
        self._after_imports = gauges.resident_mb()
        self._peak_gauge = gauges.PeakGauge()
        self._queue_gauge = gauges.QueueGauge()
        self._steal_gauge = gauges.StealGauge()
        self._peak = 0.0
        self._set_up()
        self._used = False
        if task["kind"] == "timeraw":
            code = self._target.function(*self._arguments)
            self._loop = timed_loop.in_new_interpreters(code, os.path.join(task["tmp"], "seconds"))
        else:
            self._loop = timed_loop.in_process(self._target.function, self._arguments)
        self._after_first_call = self._memory()

    def _parameters(self) -> List[Any]:
        for labels, values in self._target.combinations():
            if labels == self._task["labels"]:
                return list(values)
        raise Skip("These parameters are not defined in this environment.")

    def _cached(self) -> List[Any]:
        """`setup_cache` runs once per environment, in a folder that its cases then share."""
        setup_cache = self._target.attribute("setup_cache")
        if setup_cache is None:
            return []
        key = f"{setup_cache.__module__}:{setup_cache.__qualname__}"
        folder = os.path.join(self._task["shared"], hashlib.sha256(key.encode()).hexdigest()[:16])
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        with open(folder + ".pickle", "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not file.seek(0, os.SEEK_END):
                file.write(pickle.dumps(setup_cache()))
            file.seek(0)
            value = pickle.load(file)
        return [] if value is None else [value]

    def _set_up(self) -> None:
        try:
            for setup in reversed(self._target.hooks("setup")):
                setup(*self._arguments)
        except NotImplementedError as error:
            raise Skip(str(error) or "Its setup raised NotImplementedError.") from error

    def _tear_down(self) -> None:
        for teardown in self._target.hooks("teardown"):
            teardown(*self._arguments)

    def _memory(self) -> Optional[float]:
        now = gauges.resident_mb()
        if now is None or self._after_imports is None:
            return None
        self._peak = max(self._peak, now - self._after_imports)
        return now - self._after_imports

    def first_call(self) -> Message:
        began = perf_counter()
        returned = self._target.function(*self._arguments)
        seconds = perf_counter() - began
        self._used = True
        reply = {"wall": seconds, "result": outputs.describe(returned)}
        if self._task["kind"] == "track":
            reply["value"] = float(returned)
        self._after_first_call = self._memory()
        return reply

    def lead_in(self, calls: int) -> None:
        """Untimed calls, which bring the case back into the CPU's caches."""
        if calls:
            self._loop(calls)
        else:
            _let_threads_settle()

    def batch(self, calls: int, watched: bool) -> Message:
        """A case that fixes its `number` gets a fresh setup for every so many calls, as in asv."""
        number = self._task.get("number")
        began = perf_counter()
        parts = [self._timed(number or calls, watched) for _ in range(calls // (number or calls))]
        untimed = perf_counter() - began - sum(part["wall"] for part in parts)
        return dict(
            {key: sum(part[key] for part in parts) for key in ("wall", "cpu", "queued")},
            slept=any(part["slept"] for part in parts),
            alone=all(part["alone"] for part in parts),
            setup_per_call=untimed / calls if number else 0.0,
            process_cpu=process_time(),
            memory=self._memory(),
        )

    def _timed(self, calls: int, watched: bool) -> Message:
        if self._task.get("number") and self._used:
            self._tear_down()
            self._set_up()
        self._used = True
        if watched and self._probe:
            self._probe.resume()
            self._loop(calls)
            self._watched_calls += calls
            self._probe.pause(self._watched_calls)
            return {"wall": 0.0, "cpu": 0.0, "queued": 0.0, "slept": True, "alone": True}
        self._steal_gauge.start()
        usage = gauges.Usage(self._queue_gauge.read)
        wall = self._loop(calls)
        used = usage.stop()
        return dict(used, wall=wall, queued=used["queued"] + self._steal_gauge.stop())

    def finish(self) -> Message:
        if self._probe:
            watched = self._probe.result(self._watched_calls)
            self._tear_down()
            return {"probe": watched}
        reply = inventory.take(self._task["roots"]) if self._task["inventory"] else {}
        reply["memory"] = self._peak_and_retained()
        self._tear_down()
        return reply

    def _peak_and_retained(self) -> Optional[Message]:
        retained, peak = self._memory(), self._peak_gauge.read()
        if retained is None or peak is None or self._after_imports is None:
            return None
        memory: Message = {"retained": retained}
        grew = retained - (self._after_first_call or 0.0) > _GROWTH_WORTH_COLLECTING_MB
        if grew and self._task["collect"]:
            gc.collect()
            memory["retained"] = self._memory()
            memory["collected"] = retained - memory["retained"]
        return dict(memory, peak=max(self._peak, peak - self._after_imports))
