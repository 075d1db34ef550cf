"""The corpus's files, and the command on results that are already stored."""

import pytest

from benchmarks.scoreboard import command
from benchmarks.scoreboard.attempts import Attempt, case_folder
from benchmarks.scoreboard.truth import CORPUS, load_corpus, load_truth


def test_every_script_has_a_truth_whose_lines_are_code():
    truths = load_corpus()
    named = {path for each in truths for path in (each.script, *each.companions)}
    assert set(CORPUS.rglob("*.py")) <= named
    for truth in truths:
        source = truth.script.read_text(encoding="utf-8").splitlines()
        assert all(source[number - 1].strip() for number in truth.lines), truth.name
        assert bool(truth.report) == truth.is_regression, truth.name


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('aspect = "speed"', "aspect"),
        ('aspect = "body"\nline = 3', "line"),
        ('aspect = "body"\n[also]\nbody = "same"', "already says"),
        ("", "states nothing"),
    ],
)
def test_a_faulty_truth_is_refused(tmp_path, text, complaint):
    path = tmp_path / "job.toml"
    path.write_text(f'old = "a"\nnew = "b"\nseen = ""\nestablished = ""\n{text}')
    with pytest.raises(SystemExit, match=f"(?s)job.toml.*{complaint}"):
        load_truth(path)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Options for a corpus of two cases that cannot be built, with a stored attempt at each."""
    corpus = tmp_path / "corpus"
    (corpus / "unopened").mkdir(parents=True)
    for name in ("shown", "unopened/secret"):
        text = 'old = "?"\nnew = "?"\naspect = "body"\nseen = ""\nestablished = ""'
        (corpus / f"{name}.toml").write_text(text)
    truths = load_corpus(corpus)
    monkeypatch.setattr(command, "load_corpus", lambda: truths)
    for truth, verdict in zip(truths, ("slower", "same"), strict=True):
        summary = {"headline": "", "comparisons": [{"time": {"verdict": verdict}}]}
        folder = case_folder(tmp_path, "default", truth)
        folder.mkdir(parents=True)
        attempt = Attempt(summary=summary, seconds=12, plain_seconds=3)
        (folder / "attempt.json").write_text(attempt.model_dump_json())
    return ["--keep", str(tmp_path)]


def test_stored_attempts_are_not_run_again_and_unopened_ones_give_only_totals(stored, capsys):
    assert command.main(stored) == 1
    printed = capsys.readouterr().out
    assert "| shown | right |  |  |  | 12 | 4.0 |" in printed
    assert "| Open: verdict | of 1: 1 right | none false | yes |" in printed
    assert "| Unopened: verdict | of 1: 1 false | none false | **no** |" in printed
    assert "secret" not in printed
    assert "in truth" not in printed


def test_unopened_cases_are_shown_or_chosen_only_on_request(stored, capsys):
    assert command.main([*stored, "-k", "body"]) == 0
    assert "Unopened" not in capsys.readouterr().out
    command.main([*stored, "-k", "secret", "--reveal"])
    assert "| secret | false |  |  | body: same, in truth slower |" in capsys.readouterr().out
