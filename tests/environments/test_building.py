import os
import pickle
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import psutil
import pytest

from orchestrator.environments import cache as store
from orchestrator.environments.building import build, remove
from orchestrator.environments.layers import seen_through
from orchestrator.environments.planning import plan, spec_from_record
from orchestrator.environments.spec import Lock, Pin, Spec, pins_of, today
from orchestrator.environments.together import build_together
from orchestrator.environments.variables import clean_variables
from orchestrator.errors import BuildError
from orchestrator.model.environment import EnvironmentOptions, EnvironmentRecord
from tests.environments.conftest import evaluate, snapshot

CHECKOUT = Path(__file__).parents[2]
NEEDS_AN_OLDER_DEP = "import dep; assert dep.__version__ < '3', 'dep is too new'"


@pytest.fixture
def own_environment(index):
    """A user's virtualenv with lib 1.0.0 and no bytecode."""
    folder = Path("project/.venv").absolute()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (site,) = folder.glob("lib/*/site-packages")
    for wheel in ("lib-1.0.0", "dep-1.0"):
        shutil.unpack_archive(index.folder / f"{wheel}-py3-none-any.whl", site, "zip")
    return folder


def test_builds_as_of_the_date_and_is_reused_offline(index, make, python):
    built = make("lib==1.0.0")
    record = built.record
    assert record.packages == {"dep": "1.5", "lib": "1.0.0"}
    assert record.modules == {"dep": ["dep"], "lib": ["lib"]}
    assert record.as_of == date(2023, 1, 31)
    assert record.python.startswith(python)
    assert record.lock.count("--hash=sha256:") == 2
    assert list(built.folder.glob("lib/*/site-packages/lib/__pycache__/lazy.*.pyc"))
    index.stop()
    again = make("lib==1.0.0 env:FAST=1")
    assert (built.cached, again.cached, again.folder) == (False, True, built.folder)
    assert evaluate(again, "import os; print(os.environ['FAST'])") == "1"


def test_todays_versions_serve_offline_on_a_later_day(index, make, cache):
    built = make("lib==1.0.0", as_of="today")
    assert built.record.packages["dep"] == "2.0"
    (stored,) = cache.glob("locks/*.json")
    stored.write_text(stored.read_text().replace(str(today()), "2024-06-01"))
    index.stop()
    again = make("lib==1.0.0", as_of="today")
    assert again.folder == built.folder
    assert "2024-06-01" in again.notices[0].message


def test_nothing_of_the_users_python_leaks_in(index, make, monkeypatch, tmp_path):
    (tmp_path / "lib.py").write_text("raise SystemExit('shadowed')")
    (tmp_path / "pyvenv.cfg").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "VIRTUAL_ENV", "PIP_TARGET"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "PYTHONOPTIMIZE"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    built = make("lib==1.0.0")
    code = (
        "import dep, lib, sys; print(dep.__version__, sys.flags.optimize, sys.dont_write_bytecode)"
    )
    assert evaluate(built, code) == "1.5 0 False"
    path = clean_variables(built)["PATH"].split(os.pathsep)
    assert path[0] == str(built.executable.parent)
    assert f"{tmp_path}/bin" not in path


def test_a_failed_import_gives_cause_remedy_and_log(index, make):
    index.add("broken", "1.0", "2023-01-01", code="raise TypeError('dep is too new')")
    with pytest.raises(BuildError) as raised:
        make("broken==1.0")
    assert raised.value.cause.endswith("`import broken` fails: TypeError: dep is too new.")
    assert "--as-of" in raised.value.remedy
    assert "Traceback" in Path(raised.value.remedy.partition("Log: ")[2]).read_text()
    assert not store.entries()


def test_a_release_broken_within_its_30_days_resolves_as_of_the_day_after(index, make):
    code = "import dep; assert dep.__version__ == '1.0', 'dep is too new'"
    index.add("fragile", "1.0", "2023-01-01", ["dep"], code=code)
    for cached in (False, True):
        built = make("fragile==1.0")
        assert (built.record.as_of, built.cached) == (date(2023, 1, 2), cached)
        assert "dep is too new" in built.notices[0].message
    with pytest.raises(BuildError, match="dep is too new"):
        make("fragile==1.0 as-of=2023-01-31")


def days_ago(days):
    return today() - timedelta(days=days)


@pytest.mark.parametrize("asked", ["fresh==1.0", "fresh"])
def test_the_newest_release_is_built_without_a_dependency_that_came_later(index, make, asked):
    index.add("fresh", "0.9", days_ago(90), ["dep"])
    index.add("fresh", "1.0", days_ago(11), ["dep"], code=NEEDS_AN_OLDER_DEP)
    index.add("dep", "3.0", days_ago(5))
    built = make(asked)
    assert built.record.packages == {"dep": "2.0", "fresh": "1.0"}
    assert built.record.as_of == days_ago(10)
    assert "dep is too new" in built.notices[0].message
    with pytest.raises(BuildError, match="dep is too new"):
        make(asked, as_of="today")


@pytest.mark.parametrize(("asked", "age"), [("fresh==1.0", 0), ("fresh", 11), ("fresh==1.0", 60)])
def test_a_dependency_from_just_before_a_release_is_held_back(index, make, asked, age):
    index.add("companion", "0.9", days_ago(200))
    index.add("companion", "1.0", days_ago(age + 1))
    index.add("fresh", "0.9", days_ago(200), ["dep", "companion"])
    index.add("fresh", "1.0", days_ago(age), ["dep", "companion>=1"], code=NEEDS_AN_OLDER_DEP)
    index.add("dep", "3.0", days_ago(age + 2))
    for cached in (False, True):
        built = make(asked)
        assert built.record.packages == {"companion": "1.0", "dep": "2.0", "fresh": "1.0"}
        assert built.cached == cached
        assert f"dependencies as of {days_ago(age + 30)}" in built.notices[0].message
    assert built.record.lock.count("--hash=sha256:") == 3


def test_a_conflict_is_refused_unless_it_is_a_freeze(index, make):
    with pytest.raises(BuildError, match=r"1\.1\.1 depends on dep<2"):
        make("lib==1.1.1 dep==2.0")
    index.add("winonly", "1.0", "2023-01-01", tag="py3-none-win32")
    Path("freeze.txt").write_text("lib==1.1.1\ndep==2.0\nwinonly==1.0\n")
    built = make("freeze.txt")
    assert built.record.packages == {"dep": "2.0", "lib": "1.1.1"}
    assert "conflict" in built.notices[0].message


def test_a_local_wheel_is_published_as_a_version_and_rebuilt_when_it_changes(index, make):
    for answer in ("first", "second"):
        wheel = shutil.copy(index.add("mine", "0.1", code=f"ANSWER = {answer!r}"), Path.cwd())
        built = make(f"./{Path(wheel).name}")
        assert evaluate(built, "import mine; print(mine.ANSWER)") == answer
    assert built.record.requirements == ["mine==0.1"]
    assert "file:" not in built.record.model_dump_json()


def test_a_local_wheel_is_installed_by_uv_again_after_its_removal(index, make):
    wheel = shutil.copy(index.add("mine", "0.1"), Path.cwd())
    remove([make(f"./{Path(wheel).name}").folder])
    (installer,) = make(f"./{Path(wheel).name}").folder.rglob("mine-0.1.dist-info/INSTALLER")
    assert installer.read_text().strip() == "uv"


def test_with_gives_one_version_and_changes_nothing_else(index, python):
    index.add("extra", "1.0", "2022-01-01", ["dep"])
    index.add("extra", "2.0", "2024-01-01", ["dep"])
    index.add("recent", "1.0", "2024-06-01", ["dep"])
    options = EnvironmentOptions(python, with_packages=("extra", "recent"))
    old, new = (build(spec).record for spec in plan(["lib==1.0.0", "lib==2.0.0"], options).specs)
    assert old.packages == {"dep": "1.5", "extra": "1.0", "lib": "1.0.0", "recent": "1.0"}
    assert new.packages == {"dep": "2.0", "extra": "1.0", "lib": "2.0.0", "recent": "1.0"}


def test_with_gives_way_where_one_version_cannot_work(index, python):
    index.add("extra", "1.0", "2022-01-01", code="import dep; assert dep.__version__ < '2'")
    index.add("extra", "2.0", "2024-01-01")
    options = EnvironmentOptions(python, with_packages=("extra",))
    new = build(plan(["lib==1.0.0", "lib==2.0.0"], options).specs[1])
    assert new.record.packages["extra"] == "2.0"
    assert "cannot use extra==1.0" in new.notices[0].message


def test_an_existing_environment_is_never_written_to(index, make, own_environment):
    index.add("extra", "1.0", "2022-01-01", ["dep"], code="import dep")
    before = snapshot(own_environment)
    in_place = make("project/.venv")
    layered = make("project/.venv/bin/python", with_packages=("extra",))
    assert (in_place.name, in_place.record.packages) == ("project", {"dep": "1.0", "lib": "1.0.0"})
    assert in_place.executable == own_environment / "bin" / "python"
    assert layered.record.packages == {"dep": "1.0", "extra": "1.0", "lib": "1.0.0"}
    assert evaluate(in_place, "import lib.lazy; print(lib.__version__)") == "1.0.0"
    assert evaluate(layered, "import extra, lib; print(extra.dep.__version__)") == "1.0"
    assert in_place.folder is None
    remove([layered.folder])
    assert snapshot(own_environment) == before


def test_other_sides_get_an_existing_environments_interpreter(own_environment):
    specs = plan([str(own_environment), "lib==2.0.0"], EnvironmentOptions()).specs
    assert len({build(spec).record.python_id for spec in specs}) == 1


def test_a_record_builds_the_same_again_elsewhere(index, make, monkeypatch, tmp_path):
    record = make("lib==1.0.0 env:FAST=1").record
    monkeypatch.setenv("VERDIFF_CACHE_DIR", str(tmp_path / "elsewhere"))
    stored = EnvironmentRecord.model_validate_json(record.model_dump_json())
    assert build(spec_from_record(stored)).record == record
    stored.lock = f"lib==1.0.0 --hash=sha256:{'0' * 64}\n"
    with pytest.raises(BuildError, match="Hash mismatch"):
        build(spec_from_record(stored))


def test_a_copy_of_an_existing_environment_leaves_out_what_no_index_has(make, own_environment):
    record = make(str(own_environment)).record
    vouched = pins_of(record.packages | {"their-project": "0.1"})
    copy = build(spec_from_record(record, vouched))
    assert copy.record.packages == record.packages
    assert "their-project==0.1" in copy.notices[0].message


def test_a_lock_is_installed_as_given_though_its_versions_conflict(index, python):
    spec = _locked(python, "lib==2.0.0", "dep==1.0")
    assert build(spec).record.packages["dep"] == "1.0"
    assert build(replace(spec, requirements=("lib==2.0.0",))).record.packages["dep"] == "2.0"


def _locked(python, *pins):
    return Spec(name="hybrid", requirements=pins, python=python, lock=Lock("\n".join(pins), pins))


def test_two_builders_make_one_environment(index, make):
    with ThreadPoolExecutor(3) as pool:
        built = list(pool.map(make, ["lib==1.0.0"] * 3))
    assert sorted(each.cached for each in built) == [False, True, True]


def test_sides_are_built_side_by_side_and_one_that_fails_spares_the_rest(index, python):
    specs = [_locked(python, pin) for pin in ("dep==1.0", "dep==9.9", "dep==2.0")]
    specs = [replace(spec, name=str(number)) for number, spec in enumerate(specs)]
    installing = set()

    def note(step):
        installing.update([step[0]] if "installing" in step else [])
        if {"0", "2"} <= installing:  # one after the other, the first would wait for ever
            index.may_download.set()

    index.may_download.clear()
    first, missing, last = build_together(specs, "uv", note)
    assert isinstance(missing, BuildError)
    assert [each.record.packages["dep"] for each in (first, last)] == ["1.0", "2.0"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_build_leaves_no_process_and_is_made_again(index, python, number):
    spec = _locked(python, "dep==1.0")
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import pickle; from orchestrator.environments.together import build_together\n"
        f"build_together([pickle.loads({pickle.dumps(spec)!r})] * 2, 'uv', print)"
    )
    index.may_download.clear()
    with subprocess.Popen([sys.executable, "-c", code], cwd=CHECKOUT) as builder:
        assert index.downloading.wait(120)
        children = psutil.Process(builder.pid).children(recursive=True)
        builder.send_signal(number)
    assert children
    for _ in range(300):
        if not (running := [child for child in children if _is_running(child)]):
            break
        psutil.wait_procs(running, timeout=0.1)
    assert not running
    index.may_download.set()
    assert evaluate(build(spec), "import dep; print(1)") == "1"


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_damage_is_repaired(index, make, cache):
    built = make("lib==1.0.0")
    (module,) = built.folder.glob("lib/*/site-packages/lib/lazy.py")
    module.write_text("")  # and so the download that it is linked to
    assert evaluate(make("lib==1.0.0"), "from lib.lazy import VALUE; print(VALUE)") == "1"
    for path in cache.rglob("*.json"):
        path.write_text("{")
    assert make("lib==1.0.0").record == built.record


def test_a_cache_that_cannot_be_written(index, make, cache):
    cache.write_text("a file in its place")
    with pytest.raises(BuildError, match="VERDIFF_CACHE_DIR"):
        make("lib==1.0.0")


def test_the_virtualenv_back_end_and_pip_for_metadata_that_uv_rejects(unconfigured_index, make):
    """Downloads virtualenv from the machine's own index."""
    index = unconfigured_index
    index.add("legacy", "1.0", "2023-01-01", ["dep (>=0.5-beta-one)"])
    for name in ("legacy==1.0", "lib==1.0.0"):
        Path(f"{name}.txt").write_text(f"--index-url {index.url}\n{name}\n")
    by_pip = make("legacy==1.0.txt")
    assert (by_pip.record.packages["legacy"], by_pip.record.packages["dep"]) == ("1.0", "1.5")
    assert "virtualenv" in (by_pip.folder / "pyvenv.cfg").read_text()
    chosen = make("lib==1.0.0.txt", backend="virtualenv")
    assert "virtualenv" in (chosen.folder / "pyvenv.cfg").read_text()
    assert evaluate(chosen, "import dep; print(dep.__version__)") == "1.5"


@pytest.mark.tensorflow
def test_the_two_old_tensorflows_share_one_interpreter(named_environment):
    old, new = named_environment("tf1.15").record, named_environment("tf2.3").record
    assert (old.packages["tensorflow-cpu"], new.packages["tensorflow-cpu"]) == ("1.15.0", "2.3.0")
    assert old.python_id == new.python_id
    assert "tensorflow_core" in old.modules["tensorflow-cpu"]


def test_a_layer_that_replaces_tensorflow_hides_the_kernels_beneath_it(tmp_path):
    site = tmp_path / "site-packages"
    for folder in ("tensorflow/core/kernels", "numpy"):
        (site / folder).mkdir(parents=True)
    assert [*seen_through([str(site)], [Pin("keras", "3.8.0")], tmp_path)] == [str(site)]
    (shown,) = seen_through([str(site)], [Pin("tensorflow-cpu", "2.6.5")], tmp_path)
    assert [each.name for each in Path(shown).iterdir()] == ["numpy"]
