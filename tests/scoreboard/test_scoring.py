"""The corpus's scorer, on small summaries whose right grade is plain."""

from pathlib import Path

import pytest

from benchmarks.scoreboard.scoring import score, score_fix
from benchmarks.scoreboard.truth import Truth


def truth(aspect, **more):
    known = {"old": "a==1", "new": "a==2", "seen": "", "established": ""}
    return Truth(name="job", script=Path("job.py"), aspect=aspect, **known, **more)


def time(verdict, not_slower=None, seconds=2.0):
    not_slower = verdict in ("same", "faster") if not_slower is None else not_slower
    return {"verdict": verdict, "not_slower": not_slower, "baseline_seconds": 1, "seconds": seconds}


def memory(verdict, leak=False, sentence="", peak=0):
    return {"verdict": verdict, "leak": leak, "sentence": sentence, "peak_delta_mb": peak}


def line(number, headlined=True, file="job.py", mb=None, **more):
    return {"file": file, "line": number, "headlined": headlined, "memory_delta_mb": mb, **more}


def statement(number, seconds=2.0, **more):
    plain = {"is_import": False, "headlined": False, "memory": memory("same")}
    return {"line": number, "time": time("inconclusive", seconds=seconds), **plain, **more}


def summary(**comparison):
    silent = {"env": "new", "time": time("inconclusive"), "output": "unchecked"}
    return {"headline": "", "comparisons": [silent | comparison]}


HANG = {"env": "new", "kind": "hang", "file": "job.py", "line": 7}


@pytest.mark.parametrize(
    ("aspect", "said", "grade"),
    [
        ("body", {"time": time("slower")}, "right"),
        ("body", {"lines": [line(3)]}, "right"),
        ("body", {}, "no answer"),
        ("body", {"lines": [line(3, is_import=True)]}, "no answer"),
        ("body", {"time": time("failed")}, "no answer"),
        ("body", {"time": time("same")}, "false"),
        ("body", {"time": time("faster"), "lines": [line(3)]}, "false"),
        ("body", {"time": time("inconclusive", not_slower=True)}, "false"),
        ("imports", {"time": time("faster"), "imports": time("slower")}, "right"),
        ("imports", {"whole": time("slower")}, "right"),
        ("imports", {"imports": time("slower"), "whole": time("faster")}, "false"),
        ("step", {"steps": {"per_step": time("slower")}}, "right"),
        ("step", {"time": time("slower")}, "no answer"),
        ("step", {"steps": {"per_step": time("same")}}, "false"),
        ("memory", {"memory": memory("more")}, "right"),
        ("memory", {"memory": memory("unchecked")}, "no answer"),
        ("memory", {"memory": memory("same")}, "false"),
        ("leak", {"memory": memory("more", leak=True)}, "right"),
        ("leak", {"memory": memory("more")}, "no answer"),
        ("leak", {"memory": memory("more", sentence="It rose. No leak was found.")}, "false"),
        ("result", {"output": "differs"}, "right"),
        ("result", {}, "no answer"),
        ("result", {"output": "equal"}, "false"),
        ("hang", {"halt": HANG}, "right"),
        ("hang", {"halt": HANG | {"env": "old"}}, "no answer"),
        ("hang", {"time": time("same")}, "false"),
        ("nothing", {"time": time("same")}, "right"),
        ("nothing", {"time": time("inconclusive", not_slower=True)}, "right"),
        ("nothing", {}, "no answer"),
        ("nothing", {"time": time("slower")}, "false"),
        ("nothing", {"time": time("faster")}, "false"),
        ("nothing", {"time": time("same"), "lines": [line(3)]}, "false"),
        ("nothing", {"time": time("same"), "memory": memory("more", leak=True)}, "false"),
    ],
)
def test_verdict(aspect, said, grade):
    found = score(truth(aspect), summary(**said))
    assert (found.verdict, bool(found.false_statements)) == (grade, grade == "false")


def test_a_side_effect_is_false_only_against_an_established_fact():
    said = summary(time=time("slower"), imports=time("slower"), output="differs")
    assert score(truth("body"), said).verdict == "right"
    found = score(truth("body", also={"result": "equal"}), said)
    assert (found.verdict, found.false_statements) == ("false", ["result: differs, in truth equal"])


def test_no_report_is_no_answer():
    known = truth("body", lines=[3], cause={"text": "", "words": ["x"]})
    found = score(known, None)
    assert {found.verdict, found.line, found.cause, score_fix(known, None).grade} == {"no answer"}


@pytest.mark.parametrize(
    ("aspect", "said", "grade"),
    [
        ("body", {"lines": [line(2, headlined=False), line(7), line(9)]}, "right"),
        ("body", {"lines": [line(9), line(7)]}, "other"),
        ("body", {"lines": [line(7, file="helpers.py")]}, "other"),
        ("body", {"lines": [line(7, headlined=False)]}, "no answer"),
        ("body", {"lines": [line(7, headlined=False, unproved=True)]}, "right"),
        ("body", {"lines": [line(2, is_import=True), line(7)]}, "right"),
        ("imports", {"lines": [line(9), line(7, is_import=True)]}, "right"),
        ("body", {"statements": [statement(7), statement(30, headlined=True)]}, "other"),
        ("imports", {"statements": [statement(n, n, is_import=True) for n in (2, 7)]}, "right"),
        ("memory", {"lines": [line(3, mb=5), line(7, headlined=False, mb=90)]}, "right"),
        ("leak", {"statements": [statement(7, memory=memory("more", leak=True))]}, "right"),
        ("result", {"output_origin": {"file": "job.py", "line": 7}, "lines": [line(3)]}, "right"),
        ("result", {"output_origin": None, "lines": [line(7)]}, "no answer"),
        ("hang", {"halt": HANG}, "right"),
    ],
)
def test_line(aspect, said, grade):
    assert score(truth(aspect, lines=[7]), summary(**said)).line == grade


@pytest.mark.parametrize(
    ("said", "grade"),
    [
        ({"why": {"text": "The op `OneHot` is new."}}, "right"),
        ({"why": {"text": "`execute` takes longer."}, "explanation": "one_hot"}, "other"),
        ({"why": None, "explanation": "one_hot"}, "no answer"),
        ({"explanation": "It calls one_hot."}, "right"),
        ({"why": {"text": "Each step now traces `one_hot`."}}, "false"),
    ],
)
def test_cause(said, grade):
    cause = {"text": "", "words": ["one_?hot"]}
    found = score(truth("body", cause=cause, false_causes=["each step now"]), summary(**said))
    assert (found.cause, len(found.false_statements)) == (grade, int(grade == "false"))


def test_what_the_truth_lacks_is_not_scored():
    found = score(truth("leak"), summary(why={"text": "Anything."}, lines=[line(3, mb=9)]))
    assert (found.line, found.cause) == (None, None)


def test_a_known_false_statement_is_found_in_any_sentence():
    said = summary(time=time("slower"), interpreter={"sentence": "So swap `--good` and --bad."})
    found = score(truth("body", false_statements=["Swap --good"]), said)
    assert (found.verdict, found.false_statements) == ("right", ["“swap --good”"])


@pytest.mark.parametrize(
    ("change", "grade"),
    [
        ({}, "right"),
        ({"recovered": None}, "right"),
        ({"apply": "OMP_NUM_THREADS=1"}, "other"),
        ({"output": "differs"}, "false"),
        ({"works": False}, "no answer"),
        ({"apply": "pip install 'My_Lib[fast]==1.9.2'"}, "no answer"),
        ({"apply": "pip install my-lib==1.11.0 other==0.1"}, "other"),
        ({"kind": "revert", "apply": ""}, "no answer"),
        ({"recovered": 0.3}, "no answer"),
    ],
)
def test_fix(change, grade):
    fix = {"kind": "edit", "title": "Cache", "apply": "cache_ok = True", "works": True}
    fix |= {"recovered": 0.9, "output": "equal"}
    known = truth("body", fixes=[{"text": "", "words": "cache_ok"}])
    sides = [{"packages": {"my-lib": version}} for version in ("1.9.0", "1.10.0")]
    assert score_fix(known, {"environments": sides, "fixes": [fix | change]}).grade == grade
