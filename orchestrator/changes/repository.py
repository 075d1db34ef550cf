"""A library's git repository, read without a checkout."""

import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from packaging.version import InvalidVersion, Version

from orchestrator.changes.package_files import Files
from orchestrator.environments.git import git, git_bytes
from orchestrator.environments.revisions import temporary_folder
from orchestrator.errors import InputError
from orchestrator.model.change import Commit
from orchestrator.model.records import storable
from orchestrator.redaction.credentials import without_credentials

_FORGE = re.compile(
    r"https?://(?:www\.)?((?:github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)"
    r"/(?!sponsors/)[\w.-]+/[\w.-]+?)(?:\.git)?(?:[/#?]|$)"
)
_URL = re.compile(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:")
_PULL_REQUEST = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)\s*$")
_NIGHTLY = re.compile(r"\.dev(20\d\d)(\d\d)(\d\d)")
_LONGEST_SUBJECT = 200
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",  # bytes a second, so a transfer that has stalled ends
    "GIT_HTTP_LOW_SPEED_TIME": "60",
}


class UnreadableError(InputError):
    """Raised when git fails on a repository that it could open, as when a fetch breaks off."""


def url_among(links: Iterable[str]) -> str:
    """Returns the repository on a public forge that a package's links name most often, or ""."""
    named = Counter(found[1] for link in links if (found := _FORGE.match(link)))
    return f"https://{max(named, key=named.__getitem__)}" if named else ""


def is_url(place: str) -> bool:
    return bool(_URL.match(place))


def night_of(version: str) -> date | None:
    """Returns the day on which a nightly was built, or None for any other version."""
    with suppress(ValueError):
        if found := _NIGHTLY.search(version):
            return date(*map(int, found.groups()))
    return None


class Repository:
    def __init__(self, folder: Path, is_blobless: bool = False) -> None:
        self._folder, self._is_blobless = folder, is_blobless
        self._blobs: dict[str, bytes] = {}

    @classmethod
    def at(cls, place: str) -> "Repository":
        """Opens the clone at a path, or makes a temporary blobless one of a URL."""
        if is_url(place):
            folder = temporary_folder()
            try:
                git(
                    folder, "clone", "--bare", "--filter=blob:none", "--", place, ".", **_UNATTENDED
                )
            except InputError as error:
                said = without_credentials(error.cause.partition(": ")[2])
                raise InputError(
                    f"{without_credentials(place)} cannot be cloned: {said}",
                    "Clone it yourself, and give its folder as --repo.",
                ) from None
            return cls(folder, is_blobless=True)
        folder = Path(place).expanduser()
        with suppress(InputError, OSError):
            git(folder, "rev-parse", "--verify", "HEAD")
            inner = git(folder, "rev-parse", "--show-cdup").strip()
            return cls((folder / inner).resolve())
        raise InputError(
            f"--repo {place} is not a git repository.",
            "Give the folder of a clone of the library, or the URL to clone.",
        )

    def release(self, version: str, files: Files) -> str | None:
        """Returns the commit of a release: by its tag, by a nightly's date, or by its files."""
        ids = {_id_of(data): data for path, data in files.items() if path.endswith(".py")}
        self._blobs |= ids
        tags = [tag for tag in self._git("tag").split() if _is_tag_of(tag, version)]
        if commits := [self._git("rev-parse", f"refs/tags/{t}^{{commit}}").strip() for t in tags]:
            return max(commits, key=lambda each: len(ids.keys() & self.tree(each).values()))
        if night := night_of(version):
            before = f"--before={night}T12:00:00Z"
            return self._git("rev-list", "-1", "--first-parent", before, "HEAD").strip() or None
        return self._most_alike(ids.keys())

    def is_shallow(self) -> bool:
        return self._git("rev-parse", "--is-shallow-repository").strip() == "true"

    def tree(self, commit: str) -> dict[str, str]:
        """Returns the id of each plain file of a commit, by its path."""
        entries = (each.split(maxsplit=3) for each in self._records("ls-tree", "-r", commit))
        return {
            path: blob
            for mode, _, blob, path in entries
            if mode.startswith("100") and {"", ".", ".."}.isdisjoint(path.split("/"))
        }

    def blobs(self, ids: Collection[str]) -> dict[str, bytes]:
        if missing := sorted(set(ids) - self._blobs.keys()):
            listed = "".join(f"{each}\n" for each in missing).encode()
            if self._is_blobless:  # git would fetch them one by one
                words = ["fetch", "origin", "--no-tags", "--filter=blob:none", "--stdin"]
                with suppress(InputError):
                    skipping = ["-c", "fetch.negotiationAlgorithm=noop"]
                    self._bytes(*skipping, *words, given=listed)
            batch = self._bytes("cat-file", "--batch", given=listed)
            stream = io.BytesIO(batch)
            for each in missing:
                if (size := stream.readline().split()[-1]).isdigit():
                    self._blobs[each] = stream.read(int(size) + 1)[:-1]
        return {each: self._blobs[each] for each in ids if each in self._blobs}

    def first_parents(self, old: str, new: str, paths: Sequence[str]) -> list[str]:
        """Returns the commits along first parents that change these paths, oldest first."""
        words = ["rev-list", "--first-parent", "--reverse", new, f"^{old}", "--", *paths]
        return self._git(*words).split()

    def parents(self, commit: str) -> list[str]:
        return self._git("rev-parse", f"{commit}^@").split()

    def changed_paths(self, old: str, new: str) -> list[str]:
        return self._records("diff-tree", "-r", "--name-only", "--no-renames", old, new)

    def changing(self, old: str, new: str, paths: Sequence[str]) -> list[str]:
        """Returns the commits of a range that change any of these paths, without merges."""
        words = ["rev-list", "--no-merges", "--reverse", new, f"^{old}", "--", *paths]
        return self._git(*words).split() if paths else []

    def describe(self, commit: str) -> Commit:
        shown = self._git("log", "-1", "--no-show-signature", "--format=%cs %s", commit)
        day, _, subject = shown.strip().partition(" ")
        number = _PULL_REQUEST.search(subject)
        return Commit(
            id=commit,
            day=date.fromisoformat(day),
            subject=storable(subject[:_LONGEST_SUBJECT]),
            pull_request=int(number[1] or number[2]) if number else None,
        )

    def _most_alike(self, ids: Collection[str]) -> str | None:
        """Returns the first commit of the main line that has the most of these files.

        It returns None unless that is over half of them.
        """
        words = ["--first-parent", "-m", "--root", "--reverse", "--raw", "--no-abbrev"]
        words += ["--no-renames", "--no-show-signature", "--format=%H"]
        present, counts, commit = Counter[str](), dict[str, int](), ""
        for row in filter(None, self._git("log", *words, "HEAD").split("\n")):
            if row.startswith(":"):
                old, new = row.split()[2:4]
                present += Counter([new] if new in ids else [])
                present -= Counter([old] if old in ids else [])
            else:
                commit = row
            counts[commit] = len(present)
        best = max(counts, key=counts.__getitem__, default=None)
        return best if best and 2 * counts[best] > len(ids) else None

    def _git(self, *words: str) -> str:
        return os.fsdecode(self._bytes(*words))

    def _records(self, command: str, *options: str) -> list[str]:
        return [*filter(None, self._git(command, "-z", *options).split("\0"))]

    def _bytes(self, *words: str, given: bytes = b"") -> bytes:
        try:
            return git_bytes(
                self._folder, "--literal-pathspecs", *words, given=given, **_UNATTENDED
            )
        except InputError as error:
            said = without_credentials(error.cause.partition(": ")[2])
            raise UnreadableError(f"The repository cannot be read: {said}") from None


def _is_tag_of(tag: str, version: str) -> bool:
    """Returns whether a tag such as `v1.4.0`, `rel_1_4_0` or `name-1.4.0` stands for a version."""
    found = re.search(r"(?<![a-uw-zA-UW-Z\d])\d.*", tag)
    with suppress(InvalidVersion):
        return bool(
            found and Version(found[0].replace("_", ".")) == Version(Version(version).public)
        )
    return False


def _id_of(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
