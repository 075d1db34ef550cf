"""The title, the three tables, summary.json and the exit code give one finding.

What they must agree on is worked out here from summary.json, by the documented rules.
"""

import html
import json
import re
from pathlib import Path

import pytest

from orchestrator.analysis.causes.findings import Explanation, Mention
from orchestrator.analysis.findings import Memory
from orchestrator.analysis.lines.findings import LineComparison, Lines, Location
from orchestrator.analysis.step_findings import StepComparison
from orchestrator.analysis.verdicts import Timing
from orchestrator.cli.terminal import show_result
from orchestrator.experiments.fail_on import CONDITIONS
from orchestrator.experiments.result import Result
from orchestrator.model.origin import ChangedDefault, Origin
from orchestrator.model.output import Output
from orchestrator.model.steps import Window
from orchestrator.probes import analyse
from orchestrator.report.first_screen import first_screen
from orchestrator.report.markdown import render_markdown
from orchestrator.report.marks import CODE, END, PLACE, plain
from orchestrator.report.page import render_page
from orchestrator.report.summary_json import render_json
from orchestrator.store.bundle import opened
from orchestrator.store.folder import load_run

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = sorted(FIXTURES.rglob("*.zip"))
MARKDOWN_ROWS, TERMINAL_ROWS = 60, 40  # the rest are only counted
SAYS_SLOWER = re.compile(r"(?<!Nothing )(?<!Nothing else )\b(is|are) slower")


def has_slower_steps(found):
    return bool(found["steps"]) and found["steps"]["per_step"]["verdict"] == "slower"


def conditions_of(found):
    """Returns the conditions that one comparison meets, by docs/reference/commands.md."""
    time = found["time"]
    statement = any(each["headlined"] for each in found["statements"])
    steps = found["windowed"] and has_slower_steps(found)
    is_open = time["verdict"] == "inconclusive"
    met = {
        "slower": is_slower(found) or statement or steps,
        "line": statement or any(each["headlined"] for each in found["lines"] or []),
        "imports": found["imports_headlined"],
        "memory": found["memory"]["verdict"] == "more",
        "output": found["output"] == "differs",
        "inconclusive": is_open,
        "unsettled": (is_open and not time["not_slower"] and not is_too_short(found))
        or bool(found["unseen"]),
    }
    assert met.keys() == CONDITIONS.keys()
    return {name for name, holds in met.items() if holds}


def is_slower(found):
    return any(each and each["verdict"] == "slower" for each in (found["time"], found["whole"]))


def is_too_short(found):
    return "under a millisecond" in (found["time"]["to_settle"] or "")


def word_of(found):
    time = found["time"]
    falls_behind = has_slower_steps(found) and found["steps"]["break_even"]
    if is_slower(found):
        return "slower"
    if falls_behind or conditions_of(found) & {"slower", "line", "imports"}:
        return "slower in part"
    if is_too_short(found):
        return "too short"
    is_open = time["verdict"] == "inconclusive"
    return "not slower" if is_open and time["not_slower"] else time["verdict"]


def check_agreement(run, findings, folder, capsys):
    """Checks every rendering against summary.json, and returns the table's words and the texts."""
    result, stored = Result(run, findings, folder), render_json(run, findings, [])
    page, markdown = render_page(run, findings, []), render_markdown(run, findings, [])
    show_result(result)
    terminal, summary = capsys.readouterr().out, json.loads(stored)
    comparisons, texts = summary["comparisons"], [page, markdown, terminal, stored]
    assert not any(mark in text for text in texts for mark in (CODE, PLACE, END))

    words = [word_of(each) for each in comparisons]
    table = page.partition('<table id="comparisons">')[2].partition("</table>")[0]
    assert re.findall(r'<span class="verdict [\w-]+">(.*?)</span>', table) == words
    rows = markdown.partition("| Case | Environment |")[2].partition("\n\n")[0].split("\n")[2:]
    assert [row.split(" | ")[2].strip("*") for row in rows] == words[:MARKDOWN_ROWS]
    rows = terminal.split("\n")[1 : 1 + len(words)][:TERMINAL_ROWS]
    assert [re.split(" {2,}", row)[2] for row in rows] == words[:TERMINAL_ROWS]

    title = html.unescape(re.sub("</?code>", "", re.search("<h1>(.*)</h1>", page)[1]))
    assert markdown.replace("`", "").startswith(f"**{title}**\n")
    assert f"\n{title}\n" in terminal.replace("`", "")
    assert summary["headline"].replace("`", "").startswith(title)
    assert bool(SAYS_SLOWER.search(summary["headline"])) == any(
        word.startswith("slower") for word in words
    )
    if SAYS_SLOWER.search(title):
        named = [c for c in comparisons if c["case"] in title and f" on {c['env']}" in title]
        assert any(word_of(each).startswith("slower") for each in named)
    for each in comparisons:
        if word_of(each).startswith("slower") or has_slower_steps(each):
            assert "No change in time" not in (each["explanation"] or "")
    if all(word.startswith("slower") for word in words):
        assert not any("No change in time" in text for text in texts)

    held = {name for each in comparisons for name in conditions_of(each)}
    if any(max(c["peak_mb"], c["retained_mb"], key=abs) > 0 for c in summary["fixed_costs"]):
        held.add("memory")
    is_broken = "failed" in words or not summary["complete"]
    assert set(result.conditions_held(CONDITIONS)) == held
    for name in CONDITIONS:
        assert result.exit_code([name]) == (3 if is_broken else 1 if name in held else 0), name
    return words, texts


@pytest.mark.parametrize("bundle", RUNS, ids=lambda run: f"{run.parent.name}-{run.stem}")
def test_a_stored_run_gives_one_finding(bundle, tmp_path, capsys):
    with opened(bundle) as folder:
        run = load_run(folder)
    words, _ = check_agreement(run, analyse(run), tmp_path, capsys)
    assert words


def timing(verdict, ratio):
    interval = {"low": ratio * 0.99, "high": ratio * 1.01, "rounds": 4}
    return Timing(verdict=verdict, ratio=ratio, baseline_seconds=1, seconds=ratio, **interval)


@pytest.fixture
def script(example):
    """The example's script alone, with nothing worse but its last statement."""
    (found,) = example[1].comparisons = example[1].comparisons[:1]
    found.output, found.memory = Output(), Memory()
    return found


def slow_down(script, part):
    """Makes that part of the script slower, and no other."""
    slower, at = timing("slower", 26), Location(file="train.py", line=6, function="<module>")
    counts = {"count": 100, "baseline_count": 100, "warm_up": 1, "last_checkpoint": 100}
    steps = StepComparison(kind="loop", location=at, startup=None, per_step=slower, **counts)
    script.regions[-1].headlined = part == "statement"
    if part == "line":
        script.lines = Lines(ranked=[LineComparison(location=at, time=slower, headlined=True)])
    elif part == "imports":
        script.imports, script.has_slower_imports = slower, True
    elif part == "steps of a window":
        steps.window = Window(steps=100, cause="budget")
        script.steps, script.windowed = steps, True
    elif part == "steps after a quicker start":
        steps.startup, steps.break_even = timing("faster", 0.1), 400
        script.steps = steps


PARTS = ["line", "statement", "imports", "steps of a window", "steps after a quicker start"]


@pytest.mark.parametrize(
    "whole", [timing("same", 1.0), timing("faster", 0.5)], ids=["same", "less"]
)
@pytest.mark.parametrize("part", PARTS)
def test_a_slower_part_is_denied_nowhere(example, script, part, whole, tmp_path, capsys):
    slow_down(script, part)
    script.time, script.probes = whole, {"profile": Explanation()}
    words, texts = check_agreement(*example, tmp_path, capsys)
    assert words == ["slower in part"]
    assert SAYS_SLOWER.search(first_screen(*example).title)
    assert json.loads(texts[-1])["comparisons"][0]["time"]["verdict"] == whole.verdict


def test_a_suite_with_slower_steps_does_not_open_with_nothing_slower(example, tmp_path, capsys):
    script, *_, steady, _ = example[1].comparisons
    script.output, script.memory, script.time = Output(), Memory(), timing("faster", 0.5)
    slow_down(script, "steps after a quicker start")
    example[1].comparisons = [script, steady]
    assert check_agreement(*example, tmp_path, capsys)[0] == ["slower in part", "same"]
    assert first_screen(*example).title.endswith("and then its steps are slower.")


def test_the_cause_of_a_gain_is_not_given_for_a_slower_part(example, script):
    slow_down(script, "steps of a window")
    script.time, script.explanation.change = timing("faster", 0.5), "faster"
    markdown = render_markdown(*example, [])
    assert "**Why:** The profile does not single out the slower part" in markdown
    assert "hash_tensor" not in markdown


def test_a_case_with_no_slower_part_still_says_that_nothing_changed(example, script):
    slow_down(script, "none")
    script.time, script.probes = timing("same", 1.0), {"profile": Explanation()}
    assert "No change in time was established" in render_page(*example, [])


def test_only_a_default_that_was_measured_is_a_cause(example, script):
    defaults = [
        ChangedDefault(file="train.py", line=n, function=name, argument="axis", was="0", now="1")
        for n, name in ((3, "first_call"), (4, "second_call"))
    ]
    origin = Origin(file="train.py", line=6, what="numbers", defaults=defaults)
    origin.defaults_were_tried = True
    script.output, script.probes["values"] = Output(verdict="differs"), origin
    parts = {part.label: part.text for part in first_screen(*example).parts}
    assert parts["Why"] == "The cause was not found."
    assert "hash_tensor" in parts["Why slower"]
    origin.guilty_defaults = defaults[1:]
    assert first_screen(*example).findings[0].why.text.startswith("`second_call`")
    assert "first_call" not in render_page(*example, []).replace("first_call_", "")


@pytest.mark.parametrize("name", ["<garbage collection>", "total"])
def test_a_function_is_one_piece_of_code_whatever_its_name(example, script, name):
    script.explanation.causes[0].evidence.function = Mention(title=name, path="a b.py", line=3)
    page, markdown = render_page(*example, []), render_markdown(*example, [])
    assert f"now calls `{name}` 3 times" in markdown
    assert f'<code>{html.escape(name)}</code> (<span class="place">a b.py:3</span>)' in page
    assert f"now calls {name} (a b.py:3) 3 times" in render_json(*example, [])


def test_a_word_that_only_looks_like_code_is_text_on_the_page(example, script):
    script.explanation.causes, script.explanation.mostly_drift = [], True
    script.explanation.pythons = ("some_build", "other.build")
    assert "Python some_build → other.build" in render_page(*example, [])


def test_marks_in_a_name_end_no_code_early(example, script):
    name = f"a{END} @octocat {CODE}b"
    script.explanation.causes[0].evidence.function = Mention(title=name)
    assert f"`{plain(name)}`" in render_markdown(*example, [])
