"""What programs may rely on since the release of format 1. Add to these lists; never take away."""

import inspect
import subprocess
import sys

import click
import pytest

from orchestrator import api
from orchestrator.cli import verdiff as root
from tests.driving import ROOT, side

# `=` marks an option that takes a value, with its choices if it has any.
MEASURING = """
    -k= --out= --resume --quick --no-quick --budget= --threshold= --cpus= --lanes= --device=cpu,gpu
    --compat-v1 --no-compat-v1 --kind=script,notebook,asv,tf-benchmark --python= --as-of= --with=
    --backend=uv,virtualenv --timeout= --memory-limit= --fork --no-fork --slice --no-slice
    --profile --no-profile --source --no-source --allow-open-port --fail-on=
"""
SEARCHING = f"{MEASURING} --good= --bad= --metric=time,memory --line= --cell= --keep"
COMMANDS = {
    "compare": f"{MEASURING} -e= --env= --shard= --scheduler= --shards=",
    "report": "--out= --no-source",
    "rerun": "-y --yes --out= --resume --variable= --fail-on=",
    "bisect": f"{SEARCHING} --package= --fixed --pre --yanked --nightly --latest --no-latest",
    "blame": SEARCHING,
    "advise": "--format=text,json --select= --ignore=",
    "merge": "--out= --fail-on=",
    "envs build": "--backend=uv,virtualenv --python= --as-of= --with=",
    "envs list": "",
    "envs lock": "",
    "envs prune": "--older-than= --all",
}
CONFIGURATION = """
[tool.verdiff]
workloads = ["bench.py"]
environments = ["old.toml", "{new}"]
with = []
fail-on = ["slower", "memory", "output", "inconclusive"]
filter = "time_"
kind = "asv"
cpus = 1
as-of = "today"
backend = "uv"
device = "cpu"
threshold = 7
timeout = 100
budget = 0.01
memory-limit = 2000
quick = true
compat-v1 = false
fork = true
slice = true
profile = false
source = true
allow-open-port = false
"""


@pytest.mark.parametrize("name", COMMANDS)
def test_commands_keep_their_options(name):
    command = root
    for word in name.split():
        command = command.get_command(None, word)
    options = {
        flag: option
        for option in command.params
        if isinstance(option, click.Option)
        for flag in option.opts + option.secondary_opts
    }
    for written in COMMANDS[name].split():
        flag, takes_value, choices = written.partition("=")
        assert options[flag].is_flag != bool(takes_value), flag
        for choice in filter(None, choices.split(",")):
            assert options[flag].type.convert(choice, options[flag], None) == choice


def test_nox_keeps_its_sessions():
    nox = [sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "--list"]
    listed = subprocess.run(nox, capture_output=True, text=True, check=True).stdout.split()
    named = {f"env({name})" for name in ("tf1.15", "tf2.3", "tf2.15", "tf2.22")}
    assert {"compare", "measure", "tests", "lint", "benchmark", *named} <= set(listed)


def test_the_api_keeps_its_names():
    keywords = """out filter quick threshold budget timeout cpus lanes device compat_v1 script_args
        python as_of with_packages resume"""
    inspect.signature(api.compare).bind([], [], **dict.fromkeys(keywords.split()))
    inspect.signature(api.compare).bind(workloads=[], environments=[])
    inspect.signature(api.load).bind(folder="")
    assert {"folder", "summary", "comparisons", "samples", "exit_code"} <= set(dir(api.RunResult))
    for error, code in ((api.InputError, 2), (api.BuildError, 3)):
        raised = error("cause", "remedy")
        assert isinstance(raised, api.VerdiffError)
        assert (raised.cause, raised.remedy, raised.exit_code) == ("cause", "remedy", code)


def test_files_keep_their_keys_and_workloads_their_attributes(verdiff):
    verdiff.write("pyproject.toml", CONFIGURATION.format(new=side(TF_TEST_SIDE="new")))
    verdiff.write(
        "old.toml",
        """
        name = "before"
        python = "3.11"
        requirements = ["six==1.16.0"]
        as_of = 2023-08-04
        [variables]
        TF_TEST_SIDE = "old"
        """,
    )
    verdiff.write(
        "bench.py",
        """
        class Sum:
            params, param_names = ["list", "range"], ["over"]
            verdiff_reference = {"over": "list"}
            verdiff_threshold = 20
            verdiff_cpus = 1
            def time_it(self, over):
                return sum([*range(50)] if over == "list" else range(50))

        class Later:
            verdiff_requires = "python>=4"
            verdiff_listens = False
            def time_it(self):
                pass
        """,
    )
    outcome = verdiff.run("compare", "--out", "out")
    assert outcome.code == 1, outcome.stderr
    assert "--fail-on holds: inconclusive" in outcome.stdout
    old = outcome.summary["environments"][0]
    assert (old["name"], old["variables"]) == ("before", {"TF_TEST_SIDE": "old"})
    assert (old["packages"]["six"], old["python"][:4]) == ("1.16.0", "3.11")
    assert outcome.summary["settings"]["threshold"] == 0.07
    found = outcome.cases["bench.Sum.time_it[range]"]
    assert (found["cpus"], found["time"]["threshold"]) == (1, 0.2)
    assert outcome.summary["remedies"][0]["reference"] == "bench.Sum.time_it[list]"
    assert outcome.cases["bench.Later.time_it"]["time"]["verdict"] == "skipped"
