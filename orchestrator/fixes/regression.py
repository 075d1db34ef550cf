"""The facts known about a regression when the search for a fix begins."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from orchestrator.analysis.findings import Comparison
from orchestrator.changes.evidence import named_functions
from orchestrator.fixes.library import Library
from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.profile import Profile
from orchestrator.model.search import SearchMetric

# A function or a line counts as slow from this share of what the worst one lost, or took.
LEAST_SHARE_OF_WORST = 0.1
_MOST_CAUSES = 3
_WEIGHT_OF_A_BYSTANDER = 0.25


class LibraryFunction(NamedTuple):
    path: str  # within site-packages
    name: str  # qualified

    @property
    def module(self) -> str:
        return self.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def identifier(self) -> str:
        """Returns the function as `path:name` without its class, as a report's causes name it."""
        return f"{self.path}:{self.name.rpartition('.')[2]}"


@dataclass(frozen=True)
class Regression:
    comparison: Comparison
    metric: SearchMetric
    good: Library
    bad: Library
    code: UserFiles
    profiles: tuple[Profile | None, Profile | None]  # of the good side and the bad

    @cached_property
    def causes(self) -> list[tuple[LibraryFunction, str]]:
        """Returns the library functions that the report names as the regression's main causes.

        Each function is paired with the identifier of its cause.
        """
        explanation = self.comparison.explanation
        found: dict[LibraryFunction, str] = {}
        for cause in explanation.causes[:_MOST_CAUSES] if explanation else ():
            seen = cause.evidence
            # Where a function is called more, the change is in its caller.
            mentions = [seen.function, seen.other][:: -1 if seen.kind == "called_by" else 1]
            for mention in filter(None, mentions):
                if function := self._by_title.get(LibraryFunction(mention.path, mention.title)):
                    found[function] = found.get(function, cause.function)
        return list(found.items())

    @cached_property
    def slow_path(self) -> list[LibraryFunction]:
        """Returns the library functions that account for much of the regression, including callees.

        For a hang or a crash, it returns the library functions on the stack instead.
        """
        if (found := self.comparison.halt) and found.halt:
            frames = reversed(found.halt.stack)
            return [
                LibraryFunction(each.file, each.function) for each in frames if not each.is_users
            ]
        explanation, seconds = self.comparison.explanation, self._seconds
        costliest = sorted(seconds, key=lambda each: -seconds[each])
        if self.metric != "time" or not (explanation and explanation.causes):
            least = LEAST_SHARE_OF_WORST * max(seconds.values(), default=0.0)
            return [each for each in costliest if seconds[each] >= least]
        before = _library_seconds(self.profiles[0])
        growth = {each: seconds[each] - before.get(self.counterpart(each), 0.0) for each in seconds}
        most = max(growth.values(), default=0.0)
        grown = (each for each in costliest if growth[each] >= LEAST_SHARE_OF_WORST * most > 0)
        return list(dict.fromkeys([*self.suspects, *grown]))

    @cached_property
    def suspects(self) -> list[LibraryFunction]:
        """Returns the few library functions that the findings point to, the likeliest first."""
        named = [LibraryFunction(*each) for each in named_functions(self.comparison)]
        ran = named if self.comparison.halt else filter(None, map(self._by_title.get, named))
        return list(dict.fromkeys([*ran, *(function for function, _ in self.causes)]))

    @cached_property
    def slow_packages(self) -> list[str]:
        """Returns the distributions that hold the slow code, the likeliest cause first."""
        functions = [*self.slow_path, *self.called_directly]
        owners = (self.bad.distribution_of(each.package) for each in functions)
        return list(dict.fromkeys(filter(None, owners)))

    @cached_property
    def called_directly(self) -> list[LibraryFunction]:
        """Returns the library functions that the user's code calls, however little time they take.

        A constructor is quick, but its defaults matter.
        """
        profile = self.profiles[1]
        if profile is None:
            return []
        users = {
            i for i, f in enumerate(profile.functions) if profile.files[f.file].origin == "user"
        }
        edges = (edge for section in profile.sections for edge in section.edges)
        called = {edge.callee for edge in edges if edge.caller in users}
        return [function for index, function in _library_functions(profile) if index in called]

    @cached_property
    def suspicious(self) -> str:
        """Returns a text that lists what got slower, such as functions and ops, one to a line.

        A known switch's `suggested_by` pattern is matched against this text.
        """
        found, explanation = self.comparison, self.comparison.explanation
        signs = [f"{each.path}:{each.name}" for each in self.slow_path] + [f"<{self.metric}>"]
        for probe in ("ops", "symbols"):
            least = LEAST_SHARE_OF_WORST * max(found.measured.lost, 0.0)
            grown = (each for each in found.probes.get(probe, []) if each.lost > least)
            signs += [f"<{probe}> {change.name}" for change in grown][:_MOST_CAUSES]
        if explanation:
            signs += [f"<more> {counter.name}" for counter in explanation.moved_counters]
            signs += [f"<cause> {each.qualified_name}" for each in explanation.causes[:1]]
            if explanation.mostly_native:
                signs.append("<native>")
            if explanation.start_methods:
                signs.append(f"<start> {' '.join(explanation.start_methods)}")
        if halt := found.halt:
            signs.append(f"<error> {halt.reason}")
            if halt.unit and halt.other_unit and halt.other_unit.total and not halt.unit.total:
                signs.append(f"<endless> {halt.unit.kind}")
        return "\n".join(signs)

    @cached_property
    def ran(self) -> str | None:
        """Returns a text that lists the library functions that ran on the bad side, one to a line.

        It returns None if the bad side was not profiled.
        """
        lines = (f"{each.path}:{each.name}" for each in self._seconds)
        return "\n".join(lines) if self.profiles[1] else None

    def counterpart(self, function: LibraryFunction) -> LibraryFunction:
        """Returns the good side's version of a library function, which may be in another folder."""
        namesakes = self._on_good_side.get((function.path.rpartition("/")[2], function.name), [])
        return namesakes[0] if len(namesakes) == 1 else function

    def definitions(
        self, function: LibraryFunction
    ) -> tuple[ast.FunctionDef, ast.FunctionDef] | None:
        """Returns a function's syntax trees on both sides, or None if one side lacks it."""
        before = self.counterpart(function)
        old, new = self.good.function(*before), self.bad.function(*function)
        return (old, new) if old and new else None

    def weight_of(self, function: LibraryFunction) -> float:
        """Returns a factor for the chance of what is read from one function of the slow path.

        Most of them only lie above or below the cause.
        """
        files = {each.path for each in self.suspects[:_MOST_CAUSES]}
        return 1.0 if function.path in files or not files else _WEIGHT_OF_A_BYSTANDER

    def ran_on_good_side(self, function: LibraryFunction) -> bool:
        return function in self._on_good_side.get(
            (function.path.rpartition("/")[2], function.name), []
        )

    def ran_as(self, name: str) -> list[LibraryFunction]:
        """Returns the library functions with this unqualified name that ran on the bad side."""
        return [each for each in self._seconds if each.name.rpartition(".")[2] == name]

    @cached_property
    def _seconds(self) -> Mapping[LibraryFunction, float]:
        return _library_seconds(self.profiles[1])

    @cached_property
    def _by_title(self) -> Mapping[LibraryFunction, LibraryFunction]:
        """Returns the functions that ran on the bad side, by the names that findings give them."""
        return {f._replace(name=f.name.replace(".<locals>", "")): f for f in self._seconds}

    @cached_property
    def _on_good_side(self) -> Mapping[tuple[str, str], list[LibraryFunction]]:
        found: dict[tuple[str, str], list[LibraryFunction]] = {}
        for function in _library_seconds(self.profiles[0]):
            found.setdefault((function.path.rpartition("/")[2], function.name), []).append(function)
        return found


def _library_functions(profile: Profile) -> Iterator[tuple[int, LibraryFunction]]:
    for index, function in enumerate(profile.functions):
        if (file := profile.files[function.file]).origin == "library":
            yield index, LibraryFunction(file.path, function.name)


def _library_seconds(profile: Profile | None) -> dict[LibraryFunction, float]:
    """Returns the seconds spent in each library function and its callees, per call of the case."""
    if profile is None:
        return {}
    functions, seconds = dict(_library_functions(profile)), dict[LibraryFunction, float]()
    for tally in (tally for section in profile.sections for tally in section.tallies):
        if function := functions.get(tally.function):
            seconds[function] = seconds.get(function, 0.0) + tally.total / 1e9 / profile.calls
    return seconds
