"""The gauge of time that a host took, on a /proc and a clock that the test controls."""

import pytest

from orchestrator.worker.readings import gauges


def stolen(monkeypatch, irq=0, steal=7, cpus=({1}, {1}), reading_takes=0.0):
    """Over 10 ms, in which the scheduler's clock moved by 6."""
    state = {"now": 100.0, "scheduler": 5000.0, "cpus": cpus[0]}

    def read(path):
        if path == "/proc/stat":
            return f"cpu  9 0 9 9 0 {irq} 3 {steal} 0 0\ncpu0 1".encode()
        state["now"] += reading_takes
        return f"x (1)\n---\nse.exec_start   :   {state['scheduler']:f}\nse.vruntime : 1".encode()

    monkeypatch.setattr(gauges, "_read", read)
    monkeypatch.setattr(gauges, "monotonic", lambda: state["now"])
    monkeypatch.setattr(gauges.os, "sched_getaffinity", lambda _: state["cpus"])
    gauge = gauges.StealGauge()
    gauge.start()
    state.update(now=state["now"] + 0.010, scheduler=5006.0, cpus=cpus[1])
    return gauge.stop()


def test_it_is_what_the_schedulers_clock_missed(monkeypatch):
    assert stolen(monkeypatch) == pytest.approx(0.004)


@pytest.mark.parametrize(
    "doubt",
    [
        {"irq": 5},
        {"steal": 0},
        {"cpus": ({0, 1}, {0, 1})},
        {"cpus": ({0}, {1})},
        {"reading_takes": 0.002},
    ],
)
def test_nothing_is_taken_off_in_doubt(monkeypatch, doubt):
    assert stolen(monkeypatch, **doubt) == 0
