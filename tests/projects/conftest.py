import subprocess

import pytest


@pytest.fixture
def git(verdiff):
    """In a new repository in the command's folder."""

    def run(*words, folder=verdiff.folder):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *words], cwd=folder, text=True)

    run("init", "--quiet", "--initial-branch=main")
    verdiff.write(".gitignore", "out*\n*.csv\n")
    return run


@pytest.fixture
def commit(git):
    def run():
        git("add", "--all")
        git("commit", "--quiet", "--message=Change")
        return git("rev-parse", "HEAD").strip()

    return run
