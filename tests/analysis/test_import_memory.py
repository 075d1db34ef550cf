"""How growth in the imports and in the body make one verdict, and how each is told."""

import pytest

from orchestrator.analysis.memory import compare_memory
from orchestrator.model.case import Case, Region
from orchestrator.model.sample import MemorySample, RegionSample, Sample
from orchestrator.report.wording import sentence
from orchestrator.report.wording.memory import parts_of_growth

REGIONS = [Region(line=n, end_line=n, is_import=n < 3) for n in (1, 2, 3)]
SCRIPT = Case(name="s", workload="s", kind="script", regions=REGIONS)


def rounds(imports, body, in_children=0.0):
    def part(index, mb):
        levels = {"memory_before": 0.0, "memory_after": mb, "memory_peak": mb}
        return RegionSample(index=index, wall=1, cpu=1, **({} if mb is None else levels))

    parts = [part(0, imports and 3), part(1, imports), part(2, body)]
    memory = MemorySample(peak=body, retained=body, in_children=in_children)
    return [Sample(case="s", env="e", round=n, regions=parts, memory=memory) for n in range(4)]


@pytest.mark.parametrize(
    ("before", "after", "verdict", "growth", "of_imports"),
    [
        ((250, 50), (350, 750), "more", 700, False),
        ((250, 50), (350, 50), "more", 100, True),
        ((250, 5000), (350, 5000), "same", 0, False),  # lost in the whole
        ((250, 10), (250, 30), "more", 20, False),  # a large library does not bury the body
        ((350, 10), (250, 110), "more", 100, False),
        ((20, 10), (315, 16), "more", 301, True),
        ((12, 10), (20, 10), "same", 0, False),
        ((250, 110), (350, 10), "same", 0, True),  # it only moved into the imports
        ((350, 50), (250, 50), "less", -100, True),
        ((None, 50), (None, 50), "same", 0, False),  # stored before imports had memory
    ],
)
def test_the_verdict(before, after, verdict, growth, of_imports):
    memory = compare_memory(SCRIPT, rounds(*before), rounds(*after))
    assert (memory.verdict, memory.growth[0], memory.is_of_imports) == (verdict, growth, of_imports)
    assert memory.figures["peak_delta_mb"] == after[1] - before[1]


@pytest.mark.parametrize("body", [50, 750, 5000])
def test_growth_in_the_imports_is_told_with_its_line_whatever_decides(body):
    memory = compare_memory(SCRIPT, rounds(250, 5000 if body == 5000 else 50), rounds(350, body))
    for text in (sentence(memory), parts_of_growth(memory)):
        assert "imports take 100 MB more, most of all in line 2" in text


def test_growth_in_child_processes_is_not_cleared_of_leaking():
    memory = compare_memory(SCRIPT, rounds(20, 50, 40), rounds(20, 450, 440))
    memory.grows_on_both_sides = False  # the probe found nothing in the script's own process
    assert sentence(memory).endswith("not checked. Child processes hold 400 MB more.")


def test_a_part_of_a_program_is_not_cleared_of_leaking():
    memory = compare_memory(SCRIPT, rounds(20, 50), rounds(20, 450))
    memory.grows_on_both_sides, memory.is_partial = False, True
    assert sentence(memory).endswith("450.0 MB. That covers only the part that ran.")
