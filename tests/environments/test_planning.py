import platform
import sys
from datetime import date
from pathlib import Path

import pytest

from orchestrator.environments import named
from orchestrator.environments.planning import plan, spec_from_record
from orchestrator.environments.spec import read_lock, today
from orchestrator.errors import BuildError, InputError
from orchestrator.model.environment import EnvironmentOptions, EnvironmentRecord

pytestmark = pytest.mark.usefixtures("index")


def planned(*texts, **options):
    return plan(texts, EnvironmentOptions(**options))


def said(result):
    return "\n".join(map(str, result.notices))


@pytest.mark.parametrize(
    ("text", "name", "as_of"),
    [
        ("lib==1.0.0", "lib-1.0.0", date(2023, 1, 31)),
        ("LIB == 1.0.0", "lib-1.0.0", date(2023, 1, 31)),
        ("lib==1.0", "lib-1.0.0", date(2023, 1, 31)),
        ("lib==1.0.*", "lib-1.0.1", date(2023, 3, 3)),
        ("lib==1.1", "lib-1.1.1", date(2023, 7, 1)),
        ("lib >=1, <2", "lib-1.1.1", date(2023, 7, 1)),
        ("lib==1.0.0 dep<3", "lib-1.0.0", date(2023, 1, 31)),
        ("lib==1.0.0 dep>=2", "lib-1.0.0", date(2024, 1, 31)),
        ("lib==1.0.0 dep==1.5", "lib-1.0.0", date(2023, 2, 19)),
        ("lib==1.* as-of=2023-02-15", "lib-1.0.1", date(2023, 2, 15)),
        ("lib", "lib-2.0.0", today()),
        ("lib==1.0.0 AS_OF=Today", "lib-1.0.0", today()),
    ],
)
def test_version_and_date(text, name, as_of):
    result = planned(text)
    assert (result.specs[0].name, result.specs[0].as_of) == (name, as_of)
    assert f"as of {as_of} for {name}" in said(result)


def test_a_setting_wins_over_an_option():
    first, second = planned(
        "lib==1.0.0 as-of=2023-05-05 python=3.9", "lib==1.0.1", as_of="2024-01-01", python="3.10"
    ).specs
    assert (first.as_of, first.python) == (date(2023, 5, 5), "3.9")
    assert (second.as_of, second.python) == (date(2024, 1, 1), "3.10")


def test_a_nightly_is_pinned_to_the_newest(index):
    index.add("tf-nightly", "2.9.0.dev20220101", "2022-01-01")
    index.add("tf-nightly", "2.9.0.dev20220102", "2022-01-02")
    assert planned("tf-nightly").specs[0].requirements == ("tf-nightly==2.9.0.dev20220102",)


def test_one_python_where_wheels_allow(index):
    index.add_for("native", "1.0", "2020-01-01", "3.6 3.7")
    index.add_for("native", "2.0", "2021-01-01", "3.7 3.8 3.9")
    index.add_for("native", "3.0", "2023-01-01", "3.9")
    shared = planned("native==1.0", "native==2.0")
    assert [spec.python for spec in shared.specs] == ["3.7", "3.7"]
    assert "different Pythons" not in said(shared)
    split = planned("native==1.0", "native==2.0", "native==3.0")
    assert [spec.python for spec in split.specs] == ["3.7", "3.7", "3.9"]
    assert "different Pythons" in said(split)
    assert planned("native==2.0 python=3.8", "lib").specs[1].python == "3.8"
    with pytest.raises(InputError, match=r"no wheel for Python 3.9.\nChoose one of 3.6, 3.7"):
        planned("native==1.0", python="3.9")


def test_a_late_wheel_moves_the_date(index):
    index.add_for("native", "1.0", "2020-01-01", "3.7")
    index.add_for("native", "1.0", "2021-06-01", "3.9")
    assert planned("native==1.0", python="3.9").specs[0].as_of == date(2021, 6, 1)


def test_an_interpreter_can_be_named_by_path():
    assert planned(f"lib python='{sys.executable}'").specs[0].python == sys.executable


@pytest.mark.parametrize(
    ("texts", "names"),
    [
        (["lib==1.0.0"] * 3, ["lib-1.0.0", "lib-1.0.0#2", "lib-1.0.0#3"]),
        (["lib==1.1.1", "lib==2.0.0", "lib==1.0.0"], ["lib-1.1.1", "lib-1.0.0", "lib-2.0.0"]),
        (["lib==1.0.0 dep==1.0", "lib==1.0.0 dep==1.5"], ["dep-1.0", "dep-1.5"]),
        (["lib", "lib env:FAST=0"], ["lib-2.0.0", "lib-2.0.0+FAST=0"]),
        (["lib", "lib env:TOKEN=hunter2"], ["lib-2.0.0", "lib-2.0.0+TOKEN"]),
        (["lib", "lib env:DB_PASSWORD=4711"], ["lib-2.0.0", "lib-2.0.0+DB_PASSWORD"]),
        (["lib env:F=--a", "lib env:F=--b"], ["lib-2.0.0+F.1", "lib-2.0.0+F.2"]),
        (["lib python=3.9", "lib python=3.10"], ["lib-2.0.0+py3.9", "lib-2.0.0+py3.10"]),
        (["python=3.10", "python=3.9"], ["python3.10", "python3.9"]),
        (["python=3.9.1", "python=3.9.2 env:A=1"], ["python3.9.1", "python3.9.2"]),
        (["lib", "lib as-of=2024-05-05"], ["lib-2.0.0+today", "lib-2.0.0+2024-05-05"]),
        (["lib name=a/b", "lib name=A-B"], ["a-b", "A-B#2"]),
    ],
)
def test_names_and_order(texts, names):
    assert [spec.name for spec in planned(*texts).specs] == names


def test_files_of_one_name_gain_their_folder():
    for folder in ("old", "new"):
        Path(folder).mkdir()
        Path(folder, "requirements.txt").write_text("lib\n")
    specs = planned("old/requirements.txt", "new/requirements.txt").specs
    assert [spec.name for spec in specs] == ["requirements+old", "requirements+new"]


def test_only_a_whole_freeze_may_name_what_no_index_has(index):
    pins = [f"part{number}==1.0" for number in range(9)]
    for number in range(9):
        index.add(f"part{number}", "1.0", "2023-01-01")
    Path("saved.txt").write_text("\n".join(["our-project==0.1", *pins]))
    result = planned("saved.txt")
    assert result.specs[0].requirements == tuple(pins)
    assert "our-project==0.1 is not in the package index" in said(result)
    Path("typed.txt").write_text("\n".join(["nunpy==1.17.0", *pins[:3]]))
    with pytest.raises(InputError, match="Did you mean numpy"):
        planned("typed.txt")


def test_a_folder_does_not_hide_a_package_of_its_name():
    Path("lib").mkdir()
    assert planned("lib").specs[0].requirements == ("lib",)


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("lib==1.0.7", "lib==1.0.1 or lib==1.1.1"),
        ("lib=1.0.0", "lib==1.0.0"),
        ("lib 1.0.0", "lib==1.0.0"),
        ("lib pyton=3.9", "python="),
        ("lib OMP_NUM_THREADS=1", "env:OMP_NUM_THREADS"),
        ("lib env:FAST", "env:FAST=VALUE"),
        ("lib python=2.7", "from 3.6"),
        ("lib as-of=01/02/2024", "2024-04-05"),
        ("lib==2.0.0 as-of=2023-01-01", "released on 2024-02-01"),
        ("lib env:A='b", "quote"),
        ("tensorflwo==2.3.0", "Did you mean tensorflow?"),
        ("tf1.5", "Did you mean tf1.15?"),
        ("requirements.txt", "does not exist"),
        ("../nowhere", "does not exist"),
        ("", "names no package"),
    ],
)
def test_a_mistake_gets_the_nearest_right_thing(text, hint):
    with pytest.raises(InputError) as raised:
        planned(text)
    assert hint in str(raised.value)


def test_a_release_that_exists_only_as_tensorflow(index):
    index.add("tensorflow-cpu", "2.1.0", "2020-01-08")
    index.add("tensorflow", "2.0.0", "2019-09-30")
    with pytest.raises(InputError, match=r"Use tensorflow==2\.0\.0"):
        planned("tensorflow-cpu==2.0.0")


def test_an_unreachable_index_is_not_bad_input(index):
    index.stop()
    with pytest.raises(BuildError, match="Cannot reach the package index"):
        planned("lib==1.0.0")


@pytest.mark.parametrize(
    ("machine", "names"),
    [("x86_64", ["tf1.15", "tf2.3", "tf2.22"]), ("aarch64", ["tf2.15", "tf2.22"])],
)
def test_defaults_need_no_network(index, monkeypatch, machine, names):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(sys, "platform", "linux")
    result = planned()
    assert [spec.name for spec in result.specs] == names
    assert ("no wheels of tf1.15 and tf2.3" in said(result)) == (machine == "aarch64")
    assert not index.requests


def test_the_shipped_locks_are_current_and_hashed():
    for name in filter(named.has_wheels, named.names()):
        (spec,) = planned(name).specs
        assert (spec.lock.requirements, spec.lock.as_of) == (spec.requirements, spec.as_of)
        assert all(pin.hashes for pin in read_lock(spec.lock.text))


@pytest.mark.parametrize(
    "line",
    [
        "--index-url https://example.invalid/simple",
        "-r /etc/passwd",
        "-e .",
        "./lib-1.0-py3-none-any.whl",
        "lib @ https://example.invalid/lib.whl",
        "lib==1.0 --config-settings=a=b",
        "lib==1.0 \\\n --no-binary :all:",
        "lib==1.0\r--pre",
        "lib==1.0; os_name == 'posix'",
        "lib==1.0.tar.gz",
        "lib==${HOME}",
        "lib>=1.0",
    ],
)
def test_a_strangers_lock_holds_only_versions(line):
    record = EnvironmentRecord(name="theirs", python="3.11.2", lock=f"dep==1.0\n{line}\n")
    with pytest.raises(InputError, match="not `name==version`"):
        spec_from_record(record)


def test_a_strangers_record_names_no_path_or_url():
    with pytest.raises(InputError, match="which Python"):
        spec_from_record(EnvironmentRecord(name="theirs", python=sys.executable))
    lock = f"lib==1.0 --hash=sha256:{'0' * 64}\n"
    record = EnvironmentRecord(
        name="theirs", python="3.11.2", requirements=["lib @ file:///lib"], lock=lock
    )
    assert spec_from_record(record).requirements == ("lib==1.0",)
    with pytest.raises(InputError):
        spec_from_record(EnvironmentRecord(name="x", python="3.11", lock="lib==1.0\n--pre\n"))
