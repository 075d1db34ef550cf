"""The figures of one report agree with each other, over real stored runs."""

import re
from itertools import pairwise

import pytest

from orchestrator.analysis.causes.findings import FlameNode
from orchestrator.experiments.search import revise_whole
from orchestrator.experiments.subject import Subject
from orchestrator.report.charts.flame import flame_graph
from orchestrator.report.differences import side_by_side
from orchestrator.report.markdown import render_markdown
from orchestrator.report.page import render_page
from orchestrator.report.wording import sentence
from orchestrator.report.wording.headline import headline

_LISTED = re.compile(r'<li( class="within")?>\n<p class="share"><b><?(\d+)%')


def shares(page):
    """For each list of causes: whether each is a part, its share, and the shares below it."""
    for section in page.split('<ol class="causes">')[1:]:
        listed = [(bool(part), int(share)) for part, share in _LISTED.findall(section)]
        rest = re.findall(r"(?:summary\.json|Unexplained): <b>(?:&lt;)?(\d+)%", section)
        yield listed, [int(share) for share in rest]


def check_shares(page):
    found = list(shares(page))
    assert found
    for listed, rest in found:
        wholes = [share for is_part, share in listed if not is_part] + rest
        assert sum(wholes) == pytest.approx(100, abs=len(wholes) / 2 + 0.5)
        for (_, above), (is_part, share) in pairwise(listed):
            assert not is_part or share <= above


@pytest.mark.parametrize("name", ["merged", "notebook", "main", "script"])
def test_the_shares_of_the_causes_add_up(stored, name):
    check_shares(render_page(*stored(name), []))


def test_a_part_follows_its_whole_and_unlisted_causes_are_counted(example):
    run, findings = example
    explanation = findings.comparisons[0].explanation
    explanation.causes = [
        explanation.causes[0].model_copy(update={"function": name, "share": s, "within": within})
        for name, s, within in [
            *[("a", 0.5, None), ("b", 0.2, None), ("c", 0.4, "a")],
            *[(name, 0.06, None) for name in "defgh"],
        ]
    ]
    explanation.unexplained = 0.0
    check_shares(render_page(run, findings, []))


def test_the_tally_adds_up_to_the_only_count_of_comparisons(stored):
    page = render_page(*stored("suite"), [])
    tally = re.search(r'(?s)<p class="tally">(.*?)</p>', page)[1]
    whole, cases, *counts = map(int, re.findall(r"\d+", tally))
    assert (whole, cases, sum(counts)) == (12, 6, 12)
    assert "(18)" not in page.partition('id="method"')[2]


@pytest.mark.parametrize("name", ["asv", "notebook"])
def test_a_leak_has_one_size(stored, name):
    run, findings = stored(name)
    leaking = next(c for c in findings.comparisons if c.memory.leak)
    (size,) = re.findall(r"[+\d.]+ MB", sentence(leaking.memory))
    assert f"({size} retained)" in render_page(run, findings, [])


def test_a_frame_is_new_only_if_its_function_is(stored):
    def frames(node):
        yield node
        for child in node.children:
            yield from frames(child)

    found = list(frames(stored("main")[1].comparisons[0].explanation.flame))
    ran_before = {frame.name for frame in found if frame.baseline}
    new = {frame.name for frame in found if frame.presence == "new"}
    assert new
    assert not new & ran_before
    by_a_new_path = FlameNode(name="old_friend", baseline=0, seconds=1)
    assert "new" not in flame_graph(by_a_new_path, 1)


def test_markdown_gives_each_cause_once_and_a_notebook_its_name(stored):
    run, findings = stored("notebook")
    text = render_markdown(run, findings, [])
    for cause in findings.comparisons[0].explanation.causes[:3]:
        assert text.count(f"`{cause.function}`") == 1
    assert text.count("20,000 times") == 1
    assert "python clipping.py" in text
    assert "ipynb.py" not in text + render_page(run, findings, [])


def test_only_modules_that_state_a_version_are_listed_as_imported(example):
    old, new = example[0].manifest.environments
    old.imported, new.imported = {"_verdiff_worker": "", "six": ""}, {"six": "1.16.0"}
    (row,) = side_by_side([old, new]).imported
    assert (row.label, row.values) == ("six", ["not stated", "1.16.0"])


def test_a_search_quotes_its_ends_with_all_their_rounds(stored):
    run, findings = stored("investigate", "format-2")
    assert "5.8× (5.1–6.7)" in render_markdown(run, findings, [])  # the first three rounds
    revise_whole(Subject(run.manifest.cases[0]), run)
    text = render_markdown(run, findings, []) + headline(run, findings)
    assert "5.8×" not in text
    assert "| `1.17.2` | `1.16.4` | 6.1× (5.5–6.7) | bad |" in text
