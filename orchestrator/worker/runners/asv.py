"""Runs one asv case, a step at a time, as the orchestrator gives it its turns."""

import contextlib
import functools
import gc
import os
import statistics
import time
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Tuple, cast

from ..benchmarks import asv_format, raw_probe, timed_loop
from ..channel import Channel
from ..clocks import monotonic, process_time, sleep
from ..devices.waiting import wait_for_devices
from ..probes import Probe
from ..processes.failures import Skip, describe
from ..protection import isolation
from ..protocol import (
    Batch,
    CaseMemory,
    CaseRequest,
    CaseTask,
    Finished,
    FirstCall,
    Ready,
    SetupNeed,
    Usage,
)
from ..readings import files_read, gauges, inventory, outputs
from . import asv_cache

# A full collection takes 0.1 s once TensorFlow is imported, so only growth is worth one.
_GROWTH_WORTH_COLLECTING_MB = 1.0
_MOST_THREADS_WITHOUT_WAITING = 16
_SECONDS_TO_WAKE_A_THREAD = 1e-5

# The trial of whether one setup is enough.
_TRIAL_CALLS = 3  # the fastest counts
_SECONDS_FOR_CALLS = 0.1
_MOST_SETUPS = 10
_SECONDS_FOR_SETUPS = 0.5
_SETUPS_AT_ANY_COST = 2
_CLOCK_ERROR_SECONDS = 1e-6  # of timing one call by itself
_MOST_COOLING_SECONDS = 0.02  # by then the CPU's own caches hold nothing of the case
_COOLING_BYTES = 4 * 2**20  # more than a core's own caches


def serve(channel: Channel, task: CaseTask, probe: Optional[Probe]) -> Finished:
    if task["inventory"]:
        files_read.watch(task)
    case = _Case(task, probe)
    try:
        case.prepare()
        return _take_turns(channel, task, case)
    except BaseException:
        with contextlib.suppress(Exception):  # the first error is the one to report
            case.tear_down()
        raise


def _take_turns(channel: Channel, task: CaseTask, case: "_Case") -> Finished:
    place = task["place"]
    isolation.pin(place["cpus"] if task["untimed"] else place["timed_cpus"])
    channel.send(Ready(setup=case.setup_needed()))
    while True:
        request = cast(CaseRequest, channel.receive())
        if request["do"] == "first":
            channel.send(case.first_call())
        elif request["do"] == "batch":
            case.lead_in(request["lead_in"])
            channel.send(case.batch(request["calls"], request["fresh"], request["watched"]))
        else:
            isolation.pin(place["cpus"])
            return case.finish(request["tolerance"])


def _tracked_value(returned: Any) -> float:
    """Returns the number that a `track_*` case returned.

    If the case returned a dict of samples in asv's format, this is their median.
    """
    is_samples = isinstance(returned, dict) and {"samples", "number"} <= returned.keys()
    try:
        return statistics.median(map(float, returned["samples"] if is_samples else [returned]))
    except (TypeError, ValueError):
        raise TypeError(
            f"a track_* case must return a number or {{'samples': [...], 'number': n}}, "
            f"not {returned!r:.80}"
        ) from None


def _let_threads_settle() -> None:
    """Sleeps for a moment if the process has many threads.

    Continuing a stopped process wakes every thread. With the threads of a gRPC server, that takes
    3% of a batch.
    """
    threads = gauges.thread_count()
    if threads > _MOST_THREADS_WITHOUT_WAITING:
        sleep(min(threads * _SECONDS_TO_WAKE_A_THREAD, 1e-3))


class _Timed(Usage):
    wall: float


class _Case:
    def __init__(self, task: CaseTask, probe: Optional[Probe]) -> None:
        self._task = task
        self._probe = probe
        self._watched_calls = 0
        module = asv_format.load(task, probe)
        self._target = asv_format.Target(module, task["owner"], task["function"])
        self._arguments = [*asv_cache.arguments(self._target, task), *self._parameters()]
        gauges.release_free_heap()
        self._after_imports = gauges.resident_mb()
        self._peak_gauge = gauges.PeakGauge()
        self._queue_gauge = gauges.QueueGauge()
        self._steal_gauge = gauges.StealGauge()
        self._peak = 0.0
        self._is_set_up = False
        self._first_call = 0.0

    def prepare(self) -> None:
        self._setup_cost = _cost_of(self._set_up)
        # As in asv, these are read after `setup`, which may set them.
        target = self._target
        self._number = int(target.attribute("number", 0))
        timer = target.attribute("timer", monotonic)
        self._timer = monotonic if timer is time.perf_counter else timer  # the same clock as ours
        if self._task["kind"] == "timeraw":
            self._timer = monotonic
            path = os.path.join(self._task["place"]["tmp"], "seconds")
            self._loop = timed_loop.in_new_interpreters(*self._raw_case(), path)
        else:
            self._loop = timed_loop.in_process(target.function, self._arguments, self._timer)
        self._after_first_call = self._memory()

    def _raw_case(self) -> Tuple[Callable[[], Any], int, Dict[Any, Any]]:
        """Returns what gives a `timeraw_*` case's code, how often that runs, and its variables."""
        function = functools.partial(self._target.function, *self._arguments)
        return function, max(1, self._number), self._target.attribute("env", {})

    def setup_needed(self) -> SetupNeed:
        """Returns whether the case needs its setup "once" or before "each" call.

        The answer is "unknown" if only trying both ways can tell.
        """
        target = self._target
        repeats = self._task["kind"] == "time" and (target.setups or target.teardowns)
        if not repeats or target.attribute("verdiff_setup_once", self._task["setup_once"]):
            return "once"
        return "each" if self._number else "unknown"

    def _parameters(self) -> List[Any]:
        for labels, values in self._target.combinations():
            if labels == self._task["labels"]:
                return list(values)
        raise Skip("These parameters are not defined in this environment.")

    def _set_up(self) -> None:
        try:
            for setup in self._target.setups:
                setup(*self._arguments)
        except NotImplementedError as error:
            self._is_set_up = True  # asv tears a skipped case down too
            raise Skip(str(error) or "Its setup raised NotImplementedError.") from error
        self._is_set_up = True
        wait_for_devices()

    def tear_down(self) -> None:
        if self._is_set_up:
            self._is_set_up = False
            for teardown in self._target.teardowns:
                teardown(*self._arguments)

    def _set_up_again(self) -> None:
        self.tear_down()
        self._set_up()

    def _memory(self) -> Optional[float]:
        now = gauges.resident_mb()
        if now is None or self._after_imports is None:
            return None
        self._peak = max(self._peak, now - self._after_imports)
        return now - self._after_imports

    def first_call(self) -> FirstCall:
        began = self._timer()
        returned = self._target.function(*self._arguments)
        self._first_call = self._timer() - began + wait_for_devices()
        value = None
        if self._task["kind"] == "track":
            value = _tracked_value(returned)
            returned = value if isinstance(returned, dict) else returned
        result = outputs.describe(returned)
        self._after_first_call = self._memory()
        return {"wall": self._first_call, "result": result, "value": value}

    def lead_in(self, calls: int) -> None:
        """Makes untimed calls, which bring the case back into the CPU's caches."""
        if calls:
            self._loop(calls)
            wait_for_devices()
        else:
            _let_threads_settle()

    def batch(self, calls: int, fresh: bool, watched: bool) -> Batch:
        fresh = fresh and self.setup_needed() != "once"
        # With only a teardown, asv runs it after every `number` calls.
        step = calls if not fresh else 1 if self._target.setups else self._number or 1
        began, parts = monotonic(), []
        for done in range(0, calls, step):
            if fresh:
                self._set_up_again()
            parts.append(self._timed(min(step, calls - done), watched))
        untimed = monotonic() - began - sum(part["wall"] for part in parts)
        return Batch(
            wall=sum(part["wall"] for part in parts),
            cpu=sum(part["cpu"] for part in parts),
            queued=sum(part["queued"] for part in parts),
            slept=any(part["slept"] for part in parts),
            alone=all(part["alone"] for part in parts),
            setup_per_call=untimed / calls if fresh or self._timer is not monotonic else 0.0,
            process_cpu=process_time(),
            memory=self._memory(),
        )

    def _timed(self, calls: int, watched: bool) -> _Timed:
        if watched and self._probe:
            self._probe.resume()
            self._loop(calls)
            self._watched_calls += calls
            self._probe.pause(self._watched_calls)
            wait_for_devices()
            return _Timed(wall=0.0, cpu=0.0, children_cpu=0.0, queued=0.0, slept=True, alone=True)
        self._steal_gauge.start()
        usage = gauges.UsageGauge(self._queue_gauge)
        wall = self._loop(calls)
        pending = wait_for_devices()
        used = usage.stop()
        if self._timer is not monotonic:  # nothing is known to take off another clock's time
            return {**used, "wall": wall, "queued": 0.0, "slept": True}
        queued = used["queued"] + self._steal_gauge.stop()
        return {**used, "wall": wall + pending, "queued": queued}

    def finish(self, tolerance: Optional[float]) -> Finished:
        """Tears the case down and returns its last reply.

        With a `tolerance`, it first tests whether one setup is enough for all calls, if that is not
        known.
        """
        if self._probe:
            if self._task["kind"] == "timeraw":
                watched = raw_probe.watch(*self._raw_case(), self._task)
            else:
                watched = self._probe.result(self._watched_calls)
            self.tear_down()
            return {"probe": watched}
        reply = Finished()
        reply["memory"] = self._peak_and_retained()
        if self._task["inventory"]:
            reply["inventory"] = inventory.take(self._task["roots"])
        if tolerance is not None and self.setup_needed() == "unknown":
            reply.update(self._try_setup(tolerance))
        self.tear_down()
        return reply

    def _try_setup(self, tolerance: float) -> Finished:
        def time_call() -> float:
            took = self._timed(1, False)
            return took["wall"] - min(took["queued"], max(0.0, took["wall"] - took["cpu"]))

        try:
            enough = _one_setup_is_enough(
                time_call, self._set_up_again, self._setup_cost, self._first_call, tolerance
            )
        except Exception as error:
            if self._is_set_up:  # a call failed
                raise
            return {"unrepeatable": describe(error)["reason"]}
        return {"needs_fresh": not enough}

    def _peak_and_retained(self) -> Optional[CaseMemory]:
        retained, peak = self._memory(), self._peak_gauge.read()
        if retained is None or peak is None or self._after_imports is None:
            return None
        collected = None
        grew = retained - (self._after_first_call or 0.0) > _GROWTH_WORTH_COLLECTING_MB
        if grew and self._task["collect"]:
            gc.collect()
            before, retained = retained, self._memory() or 0.0
            collected = before - retained
        peak = max(self._peak, peak - self._after_imports)
        return {
            "peak": peak,
            "retained": retained,
            "collected": collected,
            "after_imports": self._after_imports,
        }


class _Cost(NamedTuple):
    wall: float
    cpu: float


def _cost_of(action: Callable[[], object]) -> _Cost:
    began, cpu = monotonic(), process_time()
    action()
    return _Cost(monotonic() - began, process_time() - cpu)


def _one_setup_is_enough(
    time_call: Callable[[], float],
    set_up_again: Callable[[], None],
    setup: _Cost,
    first_call: float,
    tolerance: float,
) -> bool:
    """Returns whether a call takes as long after earlier calls as it does just after `setup`.

    asv sets up before every call. One setup for all calls is cheaper and gives more calls to
    average, so it is used where this test finds no difference. Noise tends to make the answer
    False, which leads to asv's way. The test runs after a round of calls, so that state which
    builds up slowly shows too.
    """
    calls = range(
        max(1, min(_TRIAL_CALLS, int(_SECONDS_FOR_CALLS / max(first_call, _CLOCK_ERROR_SECONDS))))
    )
    warm = min(time_call() for _ in calls)
    # Any setup leaves the CPU's caches cold, which is no difference in the case's state.
    cold = min(_after_cooling(setup, time_call) for _ in calls)
    least = min(warm, cold) / (1 + tolerance) - _CLOCK_ERROR_SECONDS
    most = max(warm, cold) * (1 + tolerance) + _CLOCK_ERROR_SECONDS
    affordable = min(_MOST_SETUPS, int(_SECONDS_FOR_SETUPS / max(setup.wall, first_call, 1e-9)))
    # The process's first call was a while ago, so it stands in only for costly setups.
    fresh = [first_call] if affordable < _TRIAL_CALLS else []
    needed = 1 if fresh else _TRIAL_CALLS
    for _ in range(max(_SETUPS_AT_ANY_COST, affordable)):
        if len(fresh) >= needed and min(fresh) <= most:
            break
        set_up_again()
        fresh.append(time_call())
    return least <= min(fresh) <= most


def _after_cooling(setup: _Cost, time_call: Callable[[], float]) -> float:
    """Returns the seconds of one call that starts with the CPU's caches as cold as after a setup.

    To cool the caches, it first works and waits about as long as the setup did, up to a limit. That
    does not touch the case.
    """
    until = monotonic() + min(setup.cpu, _MOST_COOLING_SECONDS)
    size = 4096
    while monotonic() < until:
        bytearray(b"x") * size
        size = min(2 * size, _COOLING_BYTES)
    if setup.wall > 2 * setup.cpu:
        sleep(min(setup.wall - setup.cpu, _MOST_COOLING_SECONDS))
    return time_call()
