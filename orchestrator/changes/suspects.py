"""Sorts packages, files and functions by how likely each is to hold the guilty change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from orchestrator.changes.undoing import CodePart, Difference
from orchestrator.model.profile import Profile


class Suspicion:
    """What the profiles of a good and a bad version show of each library function.

    `named` are the functions that other evidence points to, the likeliest first, such as those that
    made a slow op. They come before all others.
    """

    def __init__(
        self, good: Profile | None, bad: Profile | None, named: Sequence[CodePart]
    ) -> None:
        self._before, self._after = _seconds(good), _seconds(bad)
        self._calls = _calls(good), _calls(bad)
        self._named = [CodePart(path, _outermost(name)) for path, name in named]
        self._ran = {*self._before, *self._after, *self._named}

    def of_files(self, paths: Iterable[str]) -> tuple[int, float, bool]:
        """Returns a sort key for one or more files. The lowest is the likeliest."""
        own = set(paths)
        return min(
            (self._rank(each) for each in self._ran if each.path in own), default=(1, 0, True)
        )

    def edits_that_ran(self, difference: Difference) -> list[CodePart]:
        """Returns the changed functions that ran, and then the other changes in their files.

        A new method counts only if it may override one that the good version ran.
        """
        paths = {each.path for each in self._ran}
        known = {each.name.rpartition(".")[2] for each in self._before}
        functions, others = [], []
        for edit in difference.edits:
            if not difference.is_function(edit):
                others += [edit] if edit.path in paths and not difference.is_added(edit) else []
            elif edit in self._ran and not difference.is_added(edit):
                functions.append(edit)
            elif edit in self._ran and edit.name.rpartition(".")[2] in known:
                others.append(edit)
        return [*self.in_order(functions), *self.in_order(others)]

    def in_order(self, edits: Iterable[CodePart]) -> list[CodePart]:
        return sorted(edits, key=lambda e: self._rank(e) if e.name else self.of_files([e.path]))

    def _rank(self, function: CodePart) -> tuple[int, float, bool]:
        if function in self._named:
            return self._named.index(function) - len(self._named), 0.0, False
        lost = self._after.get(function, 0.0) - self._before.get(function, 0.0)
        has_same_calls = self._calls[0].get(function) == self._calls[1].get(function)
        return int(function not in self._ran), -abs(lost), has_same_calls


def _outermost(name: str) -> str:
    return name.partition(".<")[0]


def _tallies(profile: Profile | None) -> Iterator[tuple[CodePart, float, float]]:
    """Yields each library function with its calls and nanoseconds, per call of the case."""
    if profile is None:
        return
    for tally in (tally for section in profile.sections for tally in section.tallies):
        function = profile.functions[tally.function]
        if (file := profile.files[function.file]).origin == "library":
            edit = CodePart(file.path, _outermost(function.name))
            yield edit, tally.calls / profile.calls, tally.total / profile.calls


def _seconds(profile: Profile | None) -> dict[CodePart, float]:
    found: dict[CodePart, float] = defaultdict(float)
    for function, _, nanoseconds in _tallies(profile):
        found[function] += nanoseconds / 1e9
    return dict(found)


def _calls(profile: Profile | None) -> dict[CodePart, float]:
    found: dict[CodePart, float] = defaultdict(float)
    for function, calls, _ in _tallies(profile):
        found[function] += calls
    return dict(found)
