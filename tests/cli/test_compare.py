import subprocess
import sys

import pytest

from orchestrator.cli.configuration import configured_defaults
from orchestrator.errors import InputError


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["comapre"], "Did you mean compare?"),
        (["compare", "--fail-on", "slowr"], "Did you mean slower?"),
        (["compare", "--threshold", "nan"], "not a positive number"),
        (["compare", "-k", "["], "not a regular expression"),
        (["compare", "--shard", "3/2"], "I from 1 to N"),
        (["compare", "-e", "tf2.3"], "Give -e for each"),
        (["compare", "--cpus", "9999"], "CPUs available"),
        (["compare", "--", "--epochs", "1"], "exactly one script"),
        (["compare", "--resume"], "no run under reports/"),
    ],
)
def test_bad_usage(verdiff, arguments, said):
    outcome = verdiff.run(*arguments)
    assert outcome.code == 2
    assert said in outcome.stderr
    assert not list(verdiff.folder.iterdir())


def test_a_filter_that_matches_nothing_gets_the_nearest_name(verdiff):
    verdiff.write("bench.py", "def time_matmul(): pass")
    assert (
        "Did you mean time_matmul?"
        in verdiff.compare("bench.py", "-k", "time_matmol", expect=2).stderr
    )


def test_help_loads_nothing_heavy():
    code = (
        "import sys; from orchestrator.cli import verdiff\n"
        "for words in ([], ['compare']):\n"
        "    verdiff([*words, '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'pydantic', 'pandas', 'jinja2', 'rich', 'yaml'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert shown.stdout.count("Examples:") == 2


def test_only_a_search_for_a_fix_loads_the_syntax_library():
    code = "import sys, orchestrator.api, orchestrator.cli; print('libcst' in sys.modules)"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert shown.stdout == "False\n"


def test_pyproject_gives_defaults_that_flags_override(verdiff):
    verdiff.write("bench/b.py", "def time_a(): pass")
    verdiff.write(
        "pyproject.toml",
        f"""
        [tool.verdiff]
        workloads = ["bench"]
        environments = ["{sys.executable}", "{sys.executable}"]
        threshold = 20
        budget = 0.1
        fail-on = ["inconclusive"]
        """,
    )
    below = verdiff.folder / "bench"
    outcome = verdiff.run(
        "compare", "--threshold", "30", "--out", verdiff.folder / "out", cwd=below
    )
    assert outcome.code == 1
    assert (outcome.only["case"], outcome.only["time"]["threshold"]) == ("b.time_a", 0.3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_configuration_as_people_save_it(tmp_path, encoding):
    text = "[tool.Verdiff]\r\nPython = 3.10\r\nas_of = 2024-04-05\r\nwith = 'scipy'\r\n"
    (tmp_path / "pyproject.toml").write_bytes(text.encode(encoding))
    expected = {"python": "3.10", "as_of": "2024-04-05", "with_packages": ["scipy"]}
    assert configured_defaults(tmp_path) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("inputs = 'data/x.npz'", "../data/x.npz"),
        ("inputs = 'jobs/x.npz'", "x.npz"),
        ("python = 'venv/bin/python'", "../venv/bin/python"),
        ("python = 'venv'", "../venv"),
        ("python = '3.11'", "3.11"),
        ("with = 'venv'", ["venv"]),
        ("with = 'my lib-1-py3-none-any.whl'", ["../my lib-1-py3-none-any.whl"]),
        ("with = ['six>=1 libs/a[x] libs/ab', '.']", ["six>=1 ../libs/a[x] ../libs/ab", "../."]),
        (
            "with = 'a[x] @ libs/a ; os_name == \"nt\"'",
            ['a[x] @ ../libs/a ; os_name == "nt"'],
        ),
        ("with = ['/libs/a', '~/a', 'a @ file:///a']", ["/libs/a", "~/a", "a @ file:///a"]),
    ],
)
def test_configured_paths_start_at_the_files_folder(tmp_path, monkeypatch, line, expected):
    for folder in ("jobs", "venv/bin"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("venv/bin/python", "my lib-1-py3-none-any.whl"):
        (tmp_path / file).touch()
    (tmp_path / "pyproject.toml").write_text(f"[tool.verdiff]\n{line}\n")
    monkeypatch.chdir(tmp_path / "jobs")
    assert list(configured_defaults(tmp_path / "jobs").values()) == [expected]


def test_configuration_in_utf16_is_refused_only_if_it_is_ours(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.ruff]\n", "utf-16")
    assert configured_defaults(tmp_path) == {}
    (tmp_path / "pyproject.toml").write_text("[tool.verdiff]\nquick = true\n", "utf-16")
    with pytest.raises(InputError, match="saved as UTF-16"):
        configured_defaults(tmp_path)


@pytest.mark.parametrize(
    ("line", "said"),
    [("treshold = 3", "Did you mean threshold"), ("quick = 'yes'", "true or false")],
)
def test_bad_configuration(tmp_path, line, said):
    (tmp_path / "pyproject.toml").write_text(f"[tool.verdiff]\n{line}\n")
    with pytest.raises(InputError, match=said):
        configured_defaults(tmp_path)


def test_the_share_of_another_interpreter_is_measured_and_stated(verdiff):
    verdiff.write("bench.py", "def time_sum():\n    [abs(n) + (lambda: n)() for n in range(2000)]")
    outcome = verdiff.compare("bench.py", "--quick", sides=["numpy==1.16.4", sys.executable])
    found = outcome.only["interpreter"]
    assert 0.1 < found["low"] <= found["high"] < 10
    assert found["sentence"].startswith("Pure Python takes")
    assert found["sentence"] in outcome.stdout
