"""What, where, why and what to do, before anything else."""

import pytest

from orchestrator.analysis.causes.findings import Cause, Counter, Evidence, Mention
from orchestrator.analysis.findings import (
    AllocationSite,
    Memory,
    MemoryDetail,
    NativeChange,
    RegionComparison,
)
from orchestrator.analysis.lines.findings import LineComparison, Lines, Location
from orchestrator.analysis.step_findings import StepComparison
from orchestrator.analysis.verdicts import Timing, judge_memory
from orchestrator.model.case import Region
from orchestrator.model.diagnosis import Maker
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import Fix, FixResult
from orchestrator.model.output import Output
from orchestrator.model.steps import Frame
from orchestrator.report.first_screen import first_screen
from orchestrator.report.markdown import render_markdown
from orchestrator.report.page import render_page
from orchestrator.report.wording.why import why

LOSS = Estimate(verdict="slower", ratio=1.27, low=1.25, high=1.29)
CURED = Estimate(verdict="faster", ratio=0.92, low=0.91, high=0.93)


def parts(run, findings):
    return {part.label: part for part in first_screen(run, findings).parts}


def line(number, function, before, after):
    time = Timing(verdict="slower", ratio=after / before, baseline_seconds=before, seconds=after)
    location = Location(file="train.py", line=number, function=function, source="work()")
    return LineComparison(location=location, time=time, headlined=True)


@pytest.fixture
def script(example):
    example[1].comparisons[0].output = Output()
    return example[1].comparisons[0]


def with_fix(run, **fields):
    found = {"outcome": "works", "loss": LOSS, "against_good": CURED, "recovered": 1.3} | fields
    fix = Fix(**{"kind": "setting", "title": "Turn it off", "output": "equal"} | found)
    run.manifest.fix = FixResult(case="train", whole=LOSS, fixes=[fix], finished=True)
    run.manifest.command[1] = "fix"


def test_a_real_script_has_its_statement_its_cause_and_the_next_command(stored):
    found = parts(*stored("main"))
    assert "__finalize__" in found["Why"].text
    assert found["Where"].code.strip() == "main()"
    assert found["Next"].code.startswith(
        "verdiff investigate sensor_report.py --good pandas==2.1.4"
    )


@pytest.mark.parametrize("name", ["main", "script", "notebook"])
def test_the_markdown_is_short_before_its_fold(stored, name):
    opening, fold, _ = render_markdown(*stored(name), []).partition("<details>")
    assert fold
    assert len(opening.split()) <= 300


def test_retracing_comes_before_the_profile_and_is_given_by_the_step(script):
    found = script.explanation
    found.script = True
    found.moved_counters = [
        Counter(name="tf.function traces", baseline=1, count=451),
        Counter(name="datasets built", baseline=0, count=150),
    ]
    at = line(4, "<module>", 1, 2)
    script.steps = StepComparison(
        kind="loop",
        location=at.location,
        count=150,
        baseline_count=150,
        warm_up=1,
        last_checkpoint=150,
        startup=None,
        per_step=at.time,
    )
    assert "Each step" not in why(script).text  # they may all belong to the start-up
    script.steps.keeps_tracing = True
    assert why(script).text == "Each step now traces 3 functions and builds a dataset."


def test_a_few_graph_nodes_explain_nothing(script):
    script.explanation.moved_counters = [Counter(name="graph nodes added", baseline=2, count=13)]
    assert "hash_tensor" in why(script).text


def test_an_op_leads_only_if_it_holds_much_of_the_loss(script):
    assert "hash_tensor" in why(script).text
    script.probes["ops"] = [NativeChange(name="MatMul", baseline_seconds=0.03, seconds=1.0)]
    assert why(script).text.startswith("The op `MatMul` takes 1.00 s instead of 30.0 ms")


def test_an_op_is_traced_to_the_function_that_chose_it(script):
    names = ["main", "Layer.__call__", "Lookup.call", "multi_hot", "one_hot", "ragged_one_hot"]
    stack = [Frame(file="keras/nn.py", line=n, function=name) for n, name in enumerate(names)]
    stack[0] = Frame(file="train.py", line=41, function="main", is_users=True)
    maker = Maker(op="OneHot", made_as="OneHot", stack=stack)
    op = NativeChange(name="OneHot", baseline_seconds=0, seconds=0.9, is_new=True, maker=maker)
    script.probes["ops"] = [op]
    assert why(script).text.startswith(
        "The op `OneHot` is new and takes 900 ms. It is made for line 41 of train.py by multi_hot "
        "(keras/nn.py:3), under Lookup.call."
    )
    # It only does the work of an op that is gone.
    script.probes["ops"].append(NativeChange(name="Other", baseline_seconds=0.8, seconds=0))
    assert "OneHot" not in why(script).text


def test_the_call_that_runs_a_graph_is_never_the_cause(script):
    seen = script.explanation.causes[0].evidence
    seen.kind, seen.function = "native", Mention(title="TFE_Py_Execute", is_native=True)
    assert why(script).text.startswith("The cause was not found. Running TensorFlow's graphs")
    assert why(script).basis is None


def test_a_symbol_is_named_only_if_native_code_has_the_loss(script):
    script.explanation.causes[0].evidence.kind = "operators"
    small = NativeChange(name="select_rows", baseline_seconds=0, seconds=0.1)
    script.probes["symbols"] = [small]
    assert "select_rows" not in why(script).text
    script.probes["symbols"].append(NativeChange(name="malloc", baseline_seconds=0, seconds=0.6))
    assert "`select_rows` takes 100 ms" in why(script).text
    assert "malloc" not in why(script).text


def test_an_op_whose_outputs_pile_up_is_not_blamed_for_the_memory(script):
    script.time, script.lines = Timing(verdict="same"), Lines()
    script.memory = Memory(peak=judge_memory([10] * 4, [110] * 4, scale=10, heap=0))
    script.memory_detail = None
    op = NativeChange(name="Conv2D", baseline_seconds=1, seconds=1, peak_mb=90)
    script.probes["ops"] = [op]
    assert "The op `Conv2D` raises the peak by 90.0 MB" in why(script).text
    op.piles_up = True
    assert (why(script).basis, "keeps their outputs" in why(script).text) == (None, True)


def test_weak_evidence_is_no_cause(script):
    script.explanation.doubts = ["scattered"]
    assert why(script).text.startswith("The cause was not found. What is known: ")


def test_each_of_two_slow_lines_gets_its_own_cause(example, script):
    script.lines = Lines(ranked=[line(9, "load", 1, 1.6), line(4, "score", 1, 1.4)])
    (cause,) = script.explanation.causes
    other = cause.model_copy(deep=True)
    other.evidence.function.title, other.function = "parse_rows", "lib/io.py:parse_rows"
    cause.path = ["train.py:20", "score (train.py:3)", "run (session.py:1)"]
    other.path = ["train.py:20", "load (train.py:8)", "read (io.py:1)"]
    script.explanation.causes.append(other)
    found = parts(*example)
    assert (found["Where"].line, "parse_rows" in found["Why"].text) == (9, True)
    assert (found["Also"].line, "hash_tensor" in found["Also"].text) == (4, True)


def test_a_gain_that_hides_part_of_a_loss_is_stated(example, script):
    script.lines = Lines(ranked=[line(4, "score", 1, 4)])
    assert "It loses 3.00 s, of which gains elsewhere hide 2.00 s." in parts(*example)["Where"].text


def test_memory_that_no_line_holds_has_its_statement_and_its_allocations(example, script):
    def grown(mb):
        return Memory(peak=judge_memory([10] * 4, [10 + mb] * 4, scale=10, heap=0))

    script.time, script.lines, script.memory = Timing(verdict="same"), Lines(), grown(100)
    script.regions = [
        RegionComparison(
            index=n, region=Region(line=n, end_line=n), time=Timing(), memory=grown(mb)
        )
        for n, mb in enumerate([0, 20, 80, 0])
    ]
    sizes = {"a.py:1": 40, "b.py:2": 30, "c.py:3": 20}
    sites = [AllocationSite(site=site, baseline_mb=0, mb=mb) for site, mb in sizes.items()]
    script.memory_detail = MemoryDetail(axis="seconds", baseline=[], env=[], sites=sites)
    found = parts(*example)
    assert found["Where"].text == "Memory grows most in the statement at line 2."
    assert found["Why"].text.endswith("a.py:1 and b.py:2 allocated 70.0 MB of it.")


def test_cases_that_share_a_cause_are_one_finding(example, script):
    twin = script.model_copy(update={"case": script.case.model_copy(update={"name": "twin"})})
    example[1].comparisons.append(twin)
    (found,) = first_screen(*example).findings
    assert found.alike == [twin]


def test_the_finding_keeps_the_title_and_a_fix_marks_its_cause_as_measured(example, script):
    finding = first_screen(*example).title
    with_fix(example[0], apply="off()", confirms=["lib/ops.py:hash_tensor"], checked=["values"])
    screen, found = first_screen(*example), parts(*example)
    assert screen.title == finding
    assert found["Fix"].text == (
        "Turn it off. It wins back 130% of the loss. Against the good side, it is then at 0.92× "
        "(0.91–0.93). Its results are equal: the values that it computes."
    )
    assert (found["Fix"].code, "Next" in found) == ("off()", False)
    assert "A trial confirms it" in found["Why"].text


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"output": "unchecked"}, "results could not be checked"),
        ({"rounding": 3e-6}, "equal up to rounding, within 3e-06"),
        ({"is_partly_checked": True}, "equal in the part that ran"),
        ({"outcome": "general", "on_good": CURED}, "a general gain and not the cure"),
        ({"recovered": 0.4}, "wins back only 40%"),
        ({"outcome": "wrong"}, "Nothing that was tried cures it"),
        ({"outcome": "unverified"}, "nothing shows that it still does the work"),
        ({"kind": "revert", "undoes": True}, "nothing to try that keeps the upgrade"),
    ],
)
def test_a_fix_promises_no_more_than_was_measured(example, fields, words):
    with_fix(example[0], **fields)
    assert words in parts(*example)["Fix"].text


def test_going_back_is_shown_as_the_fallback_and_not_as_the_fix(example):
    with_fix(example[0], kind="package", title="Go back", apply="pip install a==1", undoes=True)
    found = parts(*example)
    assert "Go back" not in first_screen(*example).title + found["Fix"].text
    assert ("no cure" in found["Undo"].text, found["Undo"].code) == (True, "pip install a==1")


def test_the_best_candidate_so_far_is_shown_with_the_command_that_confirms_it(example):
    run = example[0]
    with_fix(run, outcome="unconfirmed", against_good=None, against_bad=CURED, apply="off()")
    run.manifest.fix.finished, run.manifest.settings.budget = False, 60
    found = {part.label: part for part in first_screen(*example, "my run").parts}
    assert (found["Maybe"].text.startswith("Not confirmed: Turn it off."), "Fix" in found) == (
        True,
        False,
    )
    assert found["Maybe"].code == "off()"
    assert found["Next"].code == "verdiff fix --resume --out 'my run' --budget 120"


def test_the_text_of_a_fix_stays_text(example):
    hostile = "<img src=x onerror=1> ``` [a](//example.invalid)"
    with_fix(example[0], **dict.fromkeys(("title", "apply", "where", "side_effects"), hostile))
    assert "<img" not in render_page(*example, [])
    outside_code = render_markdown(*example, []).replace(f"````python\n{hostile}\n````", "")
    assert " <img" not in outside_code


def test_a_line_that_the_baseline_lacks_gets_no_ratio(example, script):
    script.lines = Lines(ranked=[line(10, "fit", 0.01, 2.0).model_copy(update={"is_new": True})])
    assert parts(*example)["Where"].text.startswith("Line 10 (in fit), which is new: 2.00 s.")
    assert "200×" not in render_markdown(*example, [])


def test_tensorflow_from_two_distributions_is_one_difference(example):
    old, new = example[0].manifest.environments[:2]
    old.packages, new.packages = {"tensorflow": "2.0.0"}, {"tensorflow-cpu": "2.2.0"}
    assert "tensorflow / tensorflow-cpu 2.0.0 → 2.2.0" in render_markdown(*example, [])


def test_a_new_wrapper_around_the_same_call_is_not_the_why(script):
    def now_calls(caller, callee, path):
        mentions = {"function": Mention(title=callee), "other": Mention(title=caller)}
        seen = Evidence(kind="called_by", calls=(0, 9), script=True, **mentions)
        return Cause(function=callee, share=0.45, path=path, evidence=seen)

    inner = now_calls("amax", "_reduce", ["job.py:4", "amax (numeric.py:2)", "_reduce (a.py:7)"])
    script.explanation.causes = [now_calls("job.py:4", "amax", ["job.py:4"]), inner]
    script.explanation.counters, script.probes["ops"] = [], []
    assert why(script).text.startswith("amax now calls _reduce, 9 times.")


@pytest.mark.parametrize("traces", [0, 1])
def test_a_session_that_gave_way_to_eager_code_is_the_why(script, traces):
    found = script.explanation
    seen = Evidence(kind="called_by", function=Mention(title="step"), calls=(0, 9))
    found.causes, found.script = [Cause(function="step", share=1.0, evidence=seen)], True
    found.counters = [
        Counter(name="Sessions created", baseline=1, count=0),
        Counter(name="tf.function traces", baseline=traces, count=traces),
    ]
    assert ("now runs op by op, in step." in why(script).text) == (not traces)


def test_a_call_that_only_the_new_profile_shows_is_not_said_to_be_new(script):
    evidence = script.explanation.causes[0].evidence
    evidence.calls, evidence.unreached = (0, 3), True
    assert "in both versions" in why(script).text
    assert "or went to native code" in why(script).text
