"""Writes the files of a git revision (`git:REV`) to a temporary folder.

The user's repository is only read, never changed.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from orchestrator.environments.variables import without_repository
from orchestrator.errors import InputError, did_you_mean
from orchestrator.files import writing
from orchestrator.model.variant import WORKTREE, Checkout

# In the order of preference: a lock says what the project really installs.
DEPENDENCY_FILES = (
    *("uv.lock", "poetry.lock", "Pipfile.lock", "pylock.toml", "requirements.txt"),
    *("environment.yml", "environment.yaml", "pyproject.toml", "setup.py"),
)
_CACHES = ("__pycache__", ".pytest_cache")
_SUBMODULE = "160000"
_checkouts: dict[Path, Checkout] = {}  # the revisions that have been written, by their roots


def checkout(revision: str) -> Checkout:
    """Returns a checkout of a git revision of the repository that holds the current folder.

    The files are written to a temporary folder, unless the revision is the working tree.
    """
    here = Path.cwd().resolve()
    repository = Path(_git(here, "rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
    if revision.upper() == WORKTREE:
        return Checkout(WORKTREE, repository, repository)
    try:
        words = ["rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
        commit = _git(repository, *words).strip()
    except InputError:
        known = _git(repository, "for-each-ref", "--format=%(refname:short)").split()
        remote = next((name for name in known if name.endswith(f"/{revision}")), None)
        raise InputError(
            f"The repository has no revision {revision!r}.",
            (f"Did you mean {remote}?" if remote else did_you_mean(revision, known))
            or "If the clone is shallow, fetch it first: git fetch --deepen=1.",
        ) from None
    root = Path(_written(repository, commit).name).resolve()
    return _checkouts.setdefault(root, Checkout(commit, root, repository))


def checkout_holding(folder: Path) -> Checkout | None:
    """Returns the checked-out revision or git working tree that contains a folder.

    It returns None if there is none, or if the repository has no commit.
    """
    for root in (folder, *folder.parents):
        if root in _checkouts:
            return _checkouts[root]
        if os.path.exists(root / ".git"):
            with contextlib.suppress(InputError):
                _git(root, "rev-parse", "--verify", "HEAD")
                return Checkout(WORKTREE, root, root)
            break
    return None


def state_of(found: Checkout) -> list[str]:
    """Returns the git state that can affect a package version derived from git, as strings.

    That is the commit, the tags in its history, and whether there are uncommitted changes.
    """
    commit = _commit_of(found)
    tags = _git(found.repository, "for-each-ref", f"--merged={commit}", "refs/tags")
    return [commit, tags, *_entries(found), "changed" if _changed(found) else ""]


def lend_history(found: Checkout, copy: Path) -> None:
    """Turns the folder `copy` into a git repository at the same commit as the checkout `found`.

    The new repository shares only git's objects with the original. Even if only some files were
    copied, git reports a file as changed only if it is changed in the original.
    """
    commit, own = _commit_of(found), str(copy / ".git")
    _git(copy, "clone", "--bare", "--shared", "--template=", str(found.repository), own)
    _git(copy, "config", "--file", f"{own}/config", "core.bare", "false")
    if found.revision == WORKTREE:
        _git(copy, "update-index", "-z", "--index-info", given=_entries(found))
    else:
        _git(copy, "update-ref", "--no-deref", "HEAD", commit)
        _git(copy, "read-tree", commit)
    unmerged = {line.partition("\t")[2] for line in _listed(copy, "--unmerged")}
    alike = set(_listed(copy, "--cached")) - unmerged
    _git(copy, "update-index", "-z", "--assume-unchanged", "--stdin", given=alike - _changed(found))


def _commit_of(found: Checkout) -> str:
    is_own = found.revision == WORKTREE
    return _git(found.repository, "rev-parse", "HEAD").strip() if is_own else found.revision


def _entries(found: Checkout) -> list[str]:
    return _listed(found.repository, "--stage") if found.revision == WORKTREE else []


def _changed(found: Checkout) -> set[str]:
    return set(_listed(found.repository, "--modified") if found.revision == WORKTREE else ())


def _listed(repository: Path, *options: str) -> list[str]:
    return [*filter(None, _git(repository, "ls-files", "-z", *options).split("\0"))]


def dependency_file(found: Checkout, named: str) -> Path | None:
    """Returns the file that lists a revision's dependencies, or None if there is none.

    That is the file that the user `named`, or else the nearest from the current folder upwards.
    """
    current = found.place_of(Path.cwd().resolve(), found.repository)
    folders = [each for each in (current, *current.parents) if each.is_relative_to(found.root)]
    if named:
        if path := next(filter(Path.exists, (folder / named for folder in folders)), None):
            return path
        raise InputError(
            f"There is no {named} in git:{found.label}.",
            "Name a dependency file that the revision has, as in git:REV:requirements.txt.",
        )
    candidates = (folder / name for folder in folders for name in DEPENDENCY_FILES)
    # A link to an untracked lock would give every revision the working tree's versions.
    own = (path for path in candidates if path.is_file() and not _is_borrowed(path, found))
    path = next(own, None)
    return path.parent if path and path.name == "setup.py" else path


def _is_borrowed(path: Path, found: Checkout) -> bool:
    return not path.resolve().is_relative_to(found.root) and found.revision != WORKTREE


@functools.cache
def _written(repository: Path, commit: str) -> "tempfile.TemporaryDirectory[str]":
    """Writes a commit's files to a temporary folder that lasts as long as this process.

    `git archive` is not used, since it would leave out what is marked export-ignore.
    """
    kept = tempfile.TemporaryDirectory(prefix="verdiff-revision-", ignore_cleanup_errors=True)
    root = Path(kept.name).resolve()
    with tempfile.TemporaryDirectory(prefix="verdiff-") as scratch:
        # An index of our own, whole even where the user's checkout is sparse.
        options = ["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"]
        index = os.path.join(scratch, "index")
        _git(repository, *options, "read-tree", commit, GIT_INDEX_FILE=index)
        words = ["checkout-index", "--all", f"--prefix={root}{os.sep}"]
        _git(repository, *options, *words, GIT_INDEX_FILE=index)
    listed = _listed(repository, "--others", "--directory")
    staged = _listed(repository, "--stage")
    listed += [line.partition("\t")[2] for line in staged if line.startswith(_SUBMODULE)]
    with writing(root):
        for name in listed:
            _borrow(repository / name, root / name)
    return kept


def _borrow(untracked: Path, place: Path) -> None:
    """Links or copies an untracked file or folder of the working tree into a revision's folder.

    A file that the revision already has is not replaced.
    """
    if untracked.name in _CACHES or place.parent.resolve() != place.parent:
        return
    if place.is_dir() and not place.is_symlink() and untracked.is_dir():
        for name in os.listdir(untracked):
            _borrow(untracked / name, place / name)
    elif not os.path.lexists(place) and not any(map(os.path.isfile, place.parents)):
        place.parent.mkdir(parents=True, exist_ok=True)
        # Python would follow a module's link, and find its neighbours in the working tree.
        if untracked.suffix == ".py" and untracked.is_file():
            shutil.copyfile(untracked, place)
        elif untracked.is_dir() and not untracked.is_symlink() and any(untracked.glob("*.py")):
            place.mkdir()
            _borrow(untracked, place)
        else:
            place.symlink_to(untracked)


def _git(folder: Path, *words: str, given: Iterable[str] = (), **variables: str) -> str:
    variables = without_repository(os.environ) | {"GIT_OPTIONAL_LOCKS": "0"} | variables
    try:
        done = subprocess.run(
            ["git", "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", *words],
            cwd=folder,
            env=variables,
            input=b"".join(os.fsencode(line) + b"\0" for line in given),
            capture_output=True,
            check=False,
        )
    except FileNotFoundError:
        raise InputError("git:REV needs git, which is not installed.", "Install it.") from None
    if done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise InputError(
            f"git cannot read {folder}: {said.rstrip('.')}.",
            "git:REV and --against work inside a clone of the project.",
        )
    return os.fsdecode(done.stdout)
