import pytest

from orchestrator.environments.index import Release
from orchestrator.errors import InputError
from orchestrator.experiments.releases import PackageRelease, choose_package, is_wanted, route
from orchestrator.experiments.request import BisectOptions


def candidate(version, pythons="3.7", yanked=False):
    wheels = dict.fromkeys(pythons.split())
    return PackageRelease("lib", Release(version=version, wheels=wheels, yanked=yanked))


def stops(first, last, *pythons):
    found = route([candidate(f"1.{n}", each) for n, each in enumerate(pythons)], first, last)
    return " ".join(f"{stop.candidate.version}@{stop.python}" for stop in found)


def test_one_python_serves_as_long_as_it_has_wheels():
    assert stops("3.7", "3.7", "3.7", "3.8", "3.7 3.8") == "1.0@3.7 1.1@3.7 1.2@3.7"


def test_python_changes_on_a_release_that_has_both():
    found = stops("3.7", "3.9", "3.7", "3.7 3.8 3.9", "", "3.8 3.9 3.10")
    assert found == "1.0@3.7 1.1@3.7 1.1@3.9 1.2@3.7 1.3@3.9"


def test_python_changes_as_seldom_as_it_can():
    found = stops("3.6", "3.11", "3.6 3.7 3.8", "3.7 3.8", "3.8 3.11", "3.11")
    assert found == "1.0@3.6 1.0@3.8 1.1@3.8 1.2@3.8 1.2@3.11 1.3@3.11"


@pytest.mark.parametrize(
    ("option", "added"), [("pre", "2.0rc1"), ("yanked", "1.1"), ("nightly", "2.0.dev20240101")]
)
def test_unusual_releases_come_only_on_request(option, added):
    line = [*map(candidate, ["1.0", "2.0.dev20240101", "2.0rc1"]), candidate("1.1", yanked=True)]

    def wanted(**options):
        return [str(each.version) for each in line if is_wanted(each, BisectOptions(**options))]

    assert wanted() == ["1.0"]
    assert wanted(**{option: True}) == ["1.0", added]


def test_tensorflows_distributions_are_one_package():
    good, bad = {"tensorflow": "2.0.0", "numpy": "1"}, {"tensorflow-cpu": "2.4.0", "numpy": "2"}
    assert choose_package(good, bad, [], None) == "tensorflow"
    assert choose_package(good, bad, [], "TensorFlow_CPU") == "tensorflow"
    assert choose_package(good, bad, [], "NumPy") == "numpy"


def test_a_package_that_was_asked_for_goes_before_its_dependencies():
    good, bad = {"a": "1", "b": "1"}, {"a": "2", "b": "2"}
    assert choose_package(good, bad, ["b"], None) == "b"
    with pytest.raises(InputError, match="--package"):
        choose_package(good, bad, [], None)
    with pytest.raises(InputError, match="verdiff blame"):
        choose_package(good, good, ["b"], None)
