import functools
import os

import pytest

from orchestrator.environments.building import build
from orchestrator.environments.planning import plan
from orchestrator.model.environment import EnvironmentOptions
from tests.driving import Verdiff


@pytest.fixture(scope="session", autouse=True)
def _own_machine_lock(tmp_path_factory):
    """Tests assert nothing about speed, so they need not wait for each other or for a real run."""
    os.environ["VERDIFF_MACHINE_LOCK"] = str(tmp_path_factory.mktemp("machine") / "lock")


@pytest.fixture(scope="session", autouse=True)
def _own_state_folder(tmp_path_factory):
    os.environ["VERDIFF_STATE_DIR"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session", autouse=True)
def _installed_pythons():
    """Many tests have an empty cache of their own, and each would fetch an interpreter."""
    os.environ["VERDIFF_PYTHONS"] = "installed"


@pytest.fixture(scope="session", autouse=True)
def _no_gpu():
    """Tests give the same results on a machine that has one."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


@pytest.fixture(scope="session", autouse=True)
def _no_outer_options():
    """The options of this session must not reach the suites that the tests measure."""
    os.environ.pop("PYTEST_ADDOPTS", None)


@pytest.fixture(scope="session", autouse=True)
def _no_forge():
    """A search for a commit would clone the repository that a real package names."""
    os.environ["GIT_ALLOW_PROTOCOL"] = "file"


@pytest.fixture(scope="session")
def named_environment():
    """Builds any ENV, such as "tf2.3", in the user's cache."""
    return functools.cache(lambda text: build(plan([text], EnvironmentOptions()).specs[0]))


@pytest.fixture
def verdiff(tmp_path):
    """The real command, run in an empty folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    driver = Verdiff(folder)
    yield driver
    driver.end_processes()
