import csv
import json
import math
import re
import subprocess
import sys
import zipfile

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from orchestrator.analysis.findings import NativeChange
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.case import Region
from orchestrator.model.estimate import Estimate
from orchestrator.model.origin import Origin, Values
from orchestrator.model.records import Record
from orchestrator.model.search import BisectResult, BisectStep, BlameResult, BlameShare
from orchestrator.report.markdown import prose, reproducer
from orchestrator.report.publishing import publish, published_sources


def read(folder, name):
    return (folder / name).read_text(encoding="utf-8")


def summary(folder):
    return json.loads(read(folder, "summary.json"), parse_constant=pytest.fail)


def many(example, count, name="{}"):
    run, findings = example
    steady = findings.comparisons[3]
    findings.comparisons += [
        steady.model_copy(update={"case": steady.case.model_copy(update={"name": name.format(i)})})
        for i in range(count)
    ]
    return run, findings


def test_summary_json_keeps_the_contract(published, example):
    stored = summary(published(*example))
    assert (stored["format"], stored["complete"], stored["baseline"]) == (1, True, "old")
    assert stored["warnings"] == ["The machine was busy."]
    assert stored["environments"][1]["packages"]["tensorflow-cpu"] == "2.3.0"
    script, failed, *_ = stored["comparisons"]
    assert (script["case"], script["env"], script["reason"]) == ("train", "new", None)
    assert script["time"].items() >= {"verdict": "slower", "ratio": 2, "low": 1.96}.items()
    assert script["memory"].items() >= {"verdict": "more", "leak": True}.items()
    assert script["output"] == "differs"
    assert script["causes"][0]["function"] == "lib/ops.py:hash_tensor"
    assert [statement["line"] for statement in script["statements"]] == [1, 3, 4]
    assert (failed["reason"], failed["time"]["ratio"]) == ("ZeroDivisionError", None)
    assert "bisect" not in stored


def test_the_same_run_gives_the_same_bytes(published, example):
    first, second = published(*example, "first"), published(*example, "second")
    for path in first.iterdir():
        assert path.read_bytes() == (second / path.name).read_bytes(), path.name


@pytest.mark.parametrize("odd", [math.nan, math.inf, 0.0, -3.0, 1e-320, 1e300])
def test_odd_numbers_render_and_the_json_stays_strict(published, example, odd):
    run, findings = example
    first = findings.comparisons[0]
    first.time = Timing(verdict="inconclusive", ratio=odd, low=odd, high=odd, seconds=odd)
    first.series.env = [[odd, odd]]
    first.memory_detail.env = [(odd, odd), (1, 1)]
    first.explanation.flame.seconds = first.explanation.causes[0].share = odd
    stored = summary(published(run, findings))
    assert stored["comparisons"][0]["time"]["ratio"] == (odd if math.isfinite(odd) else None)


def test_a_run_that_measured_nothing_still_has_a_report(published, example):
    run, findings = example
    run.visits.clear()
    findings.comparisons.clear()
    run.manifest.complete = False
    run.manifest.environments[1].failure = "No wheel for this platform."
    folder = published(run, findings)
    for name in ("report.html", "summary.md", "summary.json"):
        assert "Partial run: Nothing was measured." in read(folder, name)
        assert "No wheel for this platform." in read(folder, name)


def test_what_can_change_the_answer_is_stated(published, example):
    run, findings = example
    run.manifest.settings.compat_v1 = True
    run.manifest.environments[1].python = "3.11.9"
    run.manifest.reported = {"train": {"new": Estimate(verdict="slower", ratio=1.77)}}
    run.manifest.machines.append(run.manifest.machines[0].model_copy(update={"id": "m2"}))
    findings.comparisons[0].different_interpreter = True
    findings.comparisons[0].machine = "m2"
    findings.comparisons[2].case.self_timed = True
    folder = published(run, findings)
    for name in ("report.html", "summary.md"):
        text = read(folder, name)
        for fact in ("--compat-v1", "2020-08-26", "2 CPUs", "different interpreter", "1.77×"):
            assert fact in text, (name, fact)
        assert "self-reported, unit unknown" in text
        assert re.search("machine `?m2", text)
    assert "old runs on Python 3.7.16, new on 3.11.9" in summary(folder)["headline"]


def test_bisect_and_blame_are_shown(published, example):
    run, findings = example
    steps = [
        BisectStep(version=version, against="1.9.0", outcome=outcome, level=level)
        for version, outcome, level in (("1.12.0", "bad", 3.0), ("1.10.0", "skipped", None))
    ]
    run.manifest.bisect = BisectResult(status="found", first_bad="1.12.0", steps=steps)
    share = BlameShare(names=["keras"], good=[None], bad=["3.1.1"], share=0.93)
    run.manifest.blame = BlameResult(culprits=["keras"], shares=[share], sentence="It is keras.")
    folder = published(run, findings)
    page, stored = read(folder, "report.html"), summary(folder)
    assert re.search(r"(?s)<b>1\.10\.0</b> against 1\.9\.0.*skipped.*<b>1\.12\.0</b>.*bad", page)
    assert "93%" in page
    assert "93%" in read(folder, "summary.md")
    assert (stored["bisect"]["first_bad"], stored["blame"]["culprits"]) == ("1.12.0", ["keras"])
    assert stored["headline"].startswith("It is keras.")


def test_summary_json_has_the_native_symbols_and_ops(published, example):
    symbol = NativeChange(name="Eigen::gemm", baseline_seconds=1.0, seconds=3.0)
    example[1].comparisons[0].probes["symbols"] = [symbol]
    script, failed, *_ = summary(published(*example))["comparisons"]
    assert script["symbols"] == [{"name": "Eigen::gemm", "baseline_seconds": 1, "seconds": 3}]
    assert ([op["name"] for op in script["ops"]], failed["symbols"]) == (["Sin"], None)


def test_the_markdown_of_a_fix_has_its_bisection(published, stored):
    run, findings = stored("investigate", "format-2")
    run.manifest.command[1], run.manifest.blame = "fix", None
    text = read(published(run, findings), "summary.md")
    assert "**Since:** numpy 1.17.0 is the first bad release" in text
    assert "| `1.17.0` | `1.16.6` | 6.5× (5.7–7.4) | bad |" in text


def test_three_environments_plot_time_against_version(published, example):
    run, findings = example
    run.manifest.environments.append(run.manifest.environments[1].model_copy(update={"name": "z"}))
    findings.comparisons.insert(0, findings.comparisons[4].model_copy(update={"env": "z"}))
    page = read(published(run, findings), "report.html").partition('id="versions"')[2]
    assert re.search(r"time_quick.*?old</th>.*?new</th>.*?z</th>.*?0\.50×, faster", page)


def test_advice_names_a_notebooks_cell_and_skips_built_in_workloads(published, example):
    run, findings = example
    run.manifest.workloads[0].kind = "notebook"
    for cell, statement in enumerate(run.manifest.cases[0].regions, start=1):
        statement.cell = cell
    folder = published(run, findings)
    assert "train.py:cell 3:2" in read(folder, "report.html")
    assert summary(folder)["comparisons"][0]["statements"][2]["cell"] == 3
    run.manifest.workloads[0].built_in = True
    assert summary(published(run, findings))["advice"] == []


def test_a_large_run_leaves_out_unchanged_detail_and_says_so(published, example):
    page = read(published(*many(example, 400, "case{}")), "report.html")
    assert "detail is left out for 402 comparisons without a finding" in page
    assert page.count('<details class="case"') == 3
    assert set(re.findall('href="#([^"]+)"', page)) <= set(re.findall(' id="([^"]+)"', page))


def test_markdown_fits_a_github_comment(published, example):
    run, findings = many(example, 100, "<" * 5000 + "{}")
    run.sources["train.py"] += "# padding\n" * 9000
    text = read(published(run, findings), "summary.md")
    assert len(text) < 65_536
    assert "more comparisons in report.html" in text
    assert "source is in bundle.zip" in text


def test_hostile_text_stays_text_in_markdown(published, example, hostile_example):
    def structure(folder):
        html = MarkdownIt().enable(["table", "strikethrough"]).render(read(folder, "summary.md"))
        html = re.sub(r"(?s)<code.*?</code>", "", html)
        assert "@octocat" not in html
        return re.findall(r"<(\w+)", html)

    assert structure(published(*hostile_example, "hostile")) == structure(published(*example))


def test_hostile_text_is_no_formula_in_csv(published, hostile_example):
    with (published(*hostile_example) / "comparisons.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 5
    assert rows[0]["case"] == "'" + hostile_example[1].comparisons[0].case.name
    assert rows[1]["reason"].startswith("'=1+1")


def test_the_samples_table_has_every_batch(published, example):
    frame = pd.read_csv(published(*example) / "samples.csv")
    totals = frame[frame.part == "batch"].groupby("env")[["calls", "wall"]].sum()
    assert list(totals.calls) == [1200, 1200]
    assert totals.wall["new"] / totals.wall["old"] == pytest.approx(0.5)
    assert list(frame[frame.status == "failed"].case) == ["suite.time_broken"]


@pytest.mark.parametrize("output", [True, False])
@pytest.mark.parametrize("source", [True, False])
def test_the_source_and_the_logs_go_only_where_they_are_chosen(example, tmp_path, source, output):
    run, findings = example
    run.manifest.settings.include_source, run.manifest.settings.include_output = source, output
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "new.log").write_text("Warning:\n  session.run(secret_recipe)\n")
    publish(run, findings, tmp_path)
    with zipfile.ZipFile(tmp_path / "bundle.zip") as bundle:
        holding = {name for name in bundle.namelist() if b"secret_recipe" in bundle.read(name)}
    assert holding >= {"report.html", "run.json", "sources/train.py"} if source else not holding
    assert ("logs/new.log" in holding) == (source and output)
    assert published_sources(run) == (["train.py"] if source else [])


@pytest.mark.parametrize(("dot", "top"), [(".", "bench/"), ("", "")])
def test_the_reproducer_of_an_asv_case_runs_alone(example, tmp_path, dot, top):
    run, findings = example
    run.sources["bench/suite.py"] = (
        f"from {dot}_sizes import SIZES\n"
        "class Sort:\n"
        "    params = SIZES\n"
        "    def setup(self, n): self.items = list(range(n))\n"
        "    def time_sort(self, n): sorted(self.items)\n"
    )
    run.sources |= {"bench/_sizes.py": "SIZES = [7]\n", "bench/other.py": "raise SystemExit(1)\n"}
    run.manifest.workloads[1].files = [path for path in run.sources if path.startswith("bench/")]
    findings.comparisons = findings.comparisons[4:]
    findings.comparisons[0].case.name = "suite.Sort.time_sort[7]"
    standalone = reproducer(run, findings)
    assert set(standalone.files) == {f"{top}suite.py", f"{top}_sizes.py", "time_case.py"}
    (tmp_path / "bench").mkdir()
    for path, text in standalone.files.items():
        (tmp_path / path).write_text(text)
    command = [sys.executable, *standalone.command.split()[1:]]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert re.fullmatch(r"\(7,\) \S+ seconds per call\n", printed)


def test_a_notebook_that_python_would_refuse_has_no_reproducer(example):
    run, findings = example
    run.manifest.workloads[0].kind = "notebook"
    assert reproducer(run, findings).command == "python train.py"
    run.sources["train.py"] += "await session.close()\n"
    assert reproducer(run, findings) is None


def test_a_closing_bracket_stays_outside_the_code_that_it_follows():
    assert prose("in (a_b/c.py:7), then f_g(x).") == "in (`a_b/c.py:7`), then `f_g(x)`."


def test_a_probe_without_a_template_is_shown_as_data(published, example):
    class Faults(Record):
        counts: dict[str, int]
        ratio: float

    run, findings = example
    findings.comparisons[0].probes["faults"] = Faults(counts={"<major>": 7}, ratio=math.nan)
    findings.comparisons[0].probes["files"] = [f"file-{n}" for n in range(45)]
    folder = published(run, findings)
    first, second, *_ = summary(folder)["comparisons"]
    assert first["probes"].keys() == {"faults", "files"}
    assert first["probes"]["faults"] == {"counts": {"<major>": 7}, "ratio": None}
    assert second["probes"] == {}
    page = read(folder, "report.html")
    assert re.search(r"<summary>faults</summary>.*&lt;major&gt;</th><td>7</td>", page)
    assert "<li>file-39</li></ol>\n<small>5 more in summary.json." in page


def test_the_exit_is_not_called_a_line(published, example):
    run, findings = example
    script = findings.comparisons[0]
    script.regions[-1].region = Region(line=8, end_line=8, source="# at exit", is_exit=True)
    folder = published(run, findings)
    assert "and the exit takes 11" in summary(folder)["headline"]
    for name in ("report.html", "summary.md"):
        assert not re.search("line 8|<i>8</i>", read(folder, name))


def test_backticks_become_code_and_the_rest_stays_text(published, example):
    run, findings = example
    findings.comparisons[0].case.description = "Calls `a<b` & <i>then</i> `c`."
    page = read(published(run, findings), "report.html")
    assert "Calls <code>a&lt;b</code> &amp; &lt;i&gt;then&lt;/i&gt; <code>c</code>." in page


def test_markdown_reads_as_raw_text():
    said = "In infer.py:<module>, `f(a, b)` was `1.5`, (`x y`)."
    assert prose(said) == "In `infer.py:<module>`, `f(a, b)` was `1.5`, (`x y`)."


def test_a_changed_result_is_placed_in_every_rendering(published, example):
    run, findings = example
    values = Values(expression="model.predict(...)", was="0.5", now="0.7")
    origin = Origin(file="train.py", line=6, what="numbers", values=values)
    findings.comparisons[0].probes["values"] = origin
    folder = published(run, findings)
    placed, unplaced, *_ = (c["output_origin"] for c in summary(folder)["comparisons"])
    assert (placed["file"], placed["line"], unplaced) == ("train.py", 6, None)
    assert read(folder, "summary.md").count("`model.predict(...)` was `0.5`") == 1
    assert "<code>model.predict(...)</code> was" in read(folder, "report.html")
