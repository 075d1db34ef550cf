"""From stored samples to every rendering: each finding reaches each kind of reader."""

import csv
import json
from dataclasses import dataclass

import pytest

from orchestrator.cli.terminal import show_result
from orchestrator.experiments.result import Result, conclude
from orchestrator.model.run import Run
from orchestrator.model.sample import RegionSample, Sample, Visit
from orchestrator.model.steps import Frame, Halt, Steps, Unit, Window
from orchestrator.store.folder import save_run


@dataclass
class Rendered:
    result: Result
    texts: list[str]  # the page, the Markdown and the terminal
    headline: str
    json: dict
    row: dict

    def everywhere(self, *phrases):
        for text in self.texts:
            assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.fixture
def render(example, tmp_path, capsys):
    def write(rounds, source=True):
        stored = example[0]
        stored.manifest.cases = stored.manifest.cases[:1]
        stored.manifest.settings.include_source = source
        for number, samples in enumerate(rounds):
            for sample in samples:
                sample.round = number
        visits = [Visit(samples=list(samples)) for samples in rounds]
        save_run(Run(stored.manifest, visits, sources=stored.sources), tmp_path)
        result = conclude(tmp_path)
        show_result(result)
        page, markdown, summary, table = (
            (tmp_path / name).read_text(encoding="utf-8")
            for name in ("report.html", "summary.md", "summary.json", "comparisons.csv")
        )
        texts, summary = [page, markdown, capsys.readouterr().out], json.loads(summary)
        (row,) = csv.DictReader(table.splitlines())
        return Rendered(result, texts, summary["headline"], summary["comparisons"][0], row)

    return write


def execution(env, seconds, **more):
    walls = enumerate((1.0, 1e-5, seconds))
    regions = [RegionSample(index=index, wall=wall, cpu=wall) for index, wall in walls]
    return Sample(case="train", env=env, round=0, regions=regions, **more)


def with_ratios(*ratios):
    return [(execution("old", 1.0), execution("new", ratio)) for ratio in ratios]


def stepping(env, startup, step, count=100, total=None):
    wall = [startup + done * step for done in range(count + 1)]
    unit = Unit(key="train.py:4", kind="loop", file="train.py", line=4, total=total)
    steps = Steps(unit=unit, count=count, done=list(range(count + 1)), wall=wall, cpu=wall)
    window = Window(steps=count, cause="budget") if total else None
    return execution(env, wall[-1], steps=steps, window=window)


def test_not_slower_is_an_answer(render):
    found = render(with_ratios(0.92, 0.99, 0.94, 1.0, 0.93, 0.98))
    assert found.headline.startswith("train is not slower on new than on old: it takes 0.96×")
    assert "Raise --budget" not in found.texts[0]
    assert "| not slower |" in found.texts[1]
    assert not any("inconclusive" in text for text in found.texts[1:])
    assert (found.json["time"]["verdict"], found.json["time"]["not_slower"]) == (
        "inconclusive",
        True,
    )
    assert (found.row["verdict"], found.row["not_slower"]) == ("inconclusive", "True")
    assert found.result.conditions_held(["inconclusive", "unsettled"]) == ["inconclusive"]
    assert [found.json[key] for key in ("steps", "halt", "output_origin")] == [None] * 3


def test_a_round_that_was_set_aside_is_told(render):
    found = render(with_ratios(1.3, 1.31, 1.29, 0.4, 1.3, 1.32, 1.28, 1.3))
    found.everywhere("1 of its 8 rounds lay far from the rest, at 0.400×", "1 round set aside")
    assert (found.json["time"]["set_aside"], found.json["time"]["not_slower"]) == (
        [pytest.approx(0.4, abs=1e-3)],
        False,
    )


def test_two_speeds_are_told(render):
    found = render(with_ratios(1.0, 3.0, 1.01, 0.99, 3.02, 1.0, 2.98, 1.0))
    found.everywhere("two speeds: 3 of its 8 rounds gave about 3.00×, and the rest about 1.00×")
    assert found.json["time"]["two_speeds"]["rounds"] == 3


def test_a_cost_paid_once_is_set_against_faster_steps(render):
    found = render([(stepping("old", 1, 0.01), stepping("new", 5, 0.007)) for _ in range(4)])
    assert found.headline.startswith("train gets going later on new than on old, and then its")
    found.everywhere("costs 4.00 s once and saves 30% a step", "ahead after about 1,300 steps")
    steps = found.json["steps"]
    assert (steps["file"], steps["line"], steps["count"]) == ("train.py", 4, 100)
    assert steps["startup"].keys() == steps["per_step"].keys() == found.json["time"].keys()
    assert steps["per_step"]["ratio"] == pytest.approx(0.7)
    assert found.json["windowed"] is False


def test_a_window_is_judged_by_its_steps(render):
    sides = (("old", 30, 0.005), ("new", 29.8, 0.01))
    found = render([[stepping(*side, total=36_000) for side in sides] for _ in range(12)])
    assert found.headline.startswith("train is slower on new than on old: a step takes 2.0")
    found.everywhere("stopped after 100 of 36,000 steps", "6 min 30 s, against 3 min 30 s")
    assert (found.json["time"]["verdict"], found.json["windowed"]) == ("slower", True)
    assert found.json["whole"]["ratio"] == pytest.approx(390 / 210, rel=0.02)
    assert found.result.exit_code(["slower"]) == 1


@pytest.mark.parametrize(("total", "says"), [(None, "no longer knows"), (9000, "keeps taking")])
def test_a_fit_that_lost_its_length_is_the_why_of_a_hang(render, total, says):
    def fitting(count, total):
        unit = Unit(key="fit", kind="fit", file="train.py", line=4, total=total)
        return Steps(unit=unit, count=count, done=[0, count], wall=[0, 1], cpu=[0, 1])

    halted = {"status": "failed", "reason": "Hung.", "halt": Halt(kind="hang", seconds=30)}
    hung = Sample(case="train", env="new", round=0, steps=fitting(5000, total), **halted)
    render([(execution("old", 0.9, steps=fitting(16, 16)), hung)]).everywhere(says)


@pytest.mark.parametrize("source", [True, False])
def test_a_hang_opens_the_report_with_its_stack(render, source):
    stack = [
        Frame(file="train.py", line=6, function="<module>", is_users=True),
        Frame(file="lib/session.py", line=70, function="wait"),
    ]
    halt = Halt(kind="hang", seconds=30, stack=stack)
    hung = Sample(case="train", env="new", round=0, status="failed", reason="Hung.", halt=halt)
    found = render([(execution("old", 0.9), hung)], source)
    assert found.headline == (
        "train hangs on new. The baseline finished in 900 ms; new was still at line 6 after 30 s."
    )
    found.everywhere("lib/session.py:70 in wait")
    assert ("secret_recipe" in found.texts[0]) is source
    assert found.json["halt"].items() >= {"kind": "hang", "file": "train.py", "line": 6}.items()
    assert found.result.exit_code() == 3
