"""The good environment with some differences taken from the bad one."""

from collections.abc import Iterable
from dataclasses import replace

from packaging.utils import canonicalize_name

from orchestrator.environments.locks import Pin, write_lock
from orchestrator.environments.spec import Lock, Spec
from orchestrator.search.differences import PYTHON, VARIABLE, End, differences
from orchestrator.search.narrowing import Hybrid

_MOST_NAMED = 2  # differences in a hybrid's name


class Hybrids:
    def __init__(self, good: End, bad: End, suspects: list[str], used: set[str]) -> None:
        """`used` are the packages that the workload imports."""
        self._good, self._bad = good, bad
        self._suspects = suspects
        self._all = differences(good, bad)
        self._used = used
        self._only_variables = all(name.startswith(VARIABLE) for name in self._all)
        # What an existing environment holds need not be what the index has under that version, so
        # hybrids are judged against a copy of it that is made in the same way as they are.
        self._copied = bool(good.spec.existing or bad.spec.existing) and not self._only_variables

    def spec(self, hybrid: Hybrid) -> Spec:
        good, bad = self._good, self._bad
        if not self._copied and hybrid in (frozenset(), frozenset(self._all)):
            return (bad if hybrid else good).spec
        keys = sorted(good.record.variables.keys() | bad.record.variables.keys())
        values = {key: self._side(VARIABLE + key, hybrid).value(VARIABLE + key) for key in keys}
        variables = {key: value for key, value in values.items() if value is not None}
        if not self._copied and all(name.startswith(VARIABLE) for name in hybrid):
            return replace(good.spec, name=self._name(hybrid), variables=variables)
        pins = self._pins(hybrid)
        requirements = tuple(sorted(map(str, pins)))
        # Only the build tools of old source packages depend on it.
        as_of = max(filter(None, (good.spec.as_of, bad.spec.as_of)), default=None)
        ours, theirs = good.spec.index_options, bad.spec.index_options
        links = tuple(dict.fromkeys(ours.find_links + theirs.find_links))
        return Spec(
            name=self._name(hybrid),
            requirements=requirements,
            python=self._side(PYTHON, hybrid).spec.python,
            as_of=as_of,
            variables=variables,
            lock=Lock(write_lock(pins), requirements, as_of),
            frozen=self._copied and not links and not any(pin.url for pin in pins),
            index_options=replace(ours, find_links=links),
        )

    def _side(self, name: str, hybrid: Hybrid) -> End:
        return self._bad if name in hybrid else self._good

    def _pins(self, hybrid: Hybrid) -> list[Pin]:
        # Packages that are not under suspicion stay with the interpreter that they suit.
        idle = set(self._all) - set(self._suspects) if PYTHON in hybrid else set()
        names = self._good.pins.keys() | self._bad.pins.keys()
        sides = {name: self._side(name, hybrid | idle) for name in names}
        pins = {name: side.pins[name] for name, side in sides.items() if name in side.pins}
        if not self._copied:
            return list(pins.values())
        # Someone's own environment holds much that the workload has no use for.
        kept: dict[str, Pin] = {}
        waiting = list(self._used | hybrid)
        while waiting:
            if (name := waiting.pop()) in pins and name not in kept:
                kept[name] = pins[name]
                waiting += [canonicalize_name(r.name) for r in sides[name].requires.get(name, ())]
        return list(kept.values())

    def _name(self, hybrid: Hybrid) -> str:
        words = [self._word(name) for name in self.in_order(hybrid)]
        rest = [f"{len(words) - _MOST_NAMED}-more"] * (len(words) > _MOST_NAMED)
        name = "+".join([self._good.spec.name, *(words[:_MOST_NAMED] or ["copy"]), *rest])
        return f"{name}+hybrid" if name == self._bad.spec.name else name

    def _word(self, name: str) -> str:
        if name == PYTHON or name.startswith(VARIABLE):
            return "other-python" if name == PYTHON else name.removeprefix(VARIABLE)
        version = self._bad.record.packages.get(name)
        return f"{name}-{version}" if version else f"no-{name}"

    def in_order(self, names: Iterable[str]) -> list[str]:
        """The likeliest first."""
        chosen = set(names)
        return [name for name in dict.fromkeys(self._suspects + self._all) if name in chosen]
