"""Which package to bisect, its releases, and the Python on which each is tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.environments import index
from orchestrator.environments.index import Release
from orchestrator.environments.packages import is_tensorflow
from orchestrator.environments.spec import IndexOptions
from orchestrator.errors import InputError, did_you_mean
from orchestrator.experiments.search_request import BisectOptions

TENSORFLOW = "tensorflow"


@dataclass(frozen=True)
class Candidate:
    distribution: str
    release: Release

    @property
    def version(self) -> Version:
        return Version(self.release.version)

    @property
    def pythons(self) -> list[str]:
        """Building from source would change its speed, so that is only for want of any wheel."""
        return self.release.pythons or self.release.source_pythons


@dataclass(frozen=True)
class Stop:
    candidate: Candidate
    python: str  # "3.7"


def line_name(distribution: str) -> str:
    """TensorFlow's distributions are one line of releases."""
    return TENSORFLOW if is_tensorflow(distribution) else canonicalize_name(distribution)


def distribution_in(packages: Mapping[str, str], package: str) -> str | None:
    return min((name for name in packages if line_name(name) == package), key=len, default=None)


def choose_package(
    good: Mapping[str, str], bad: Mapping[str, str], asked: Sequence[str], named: str | None
) -> str:
    """TensorFlow if it differs, else the only package asked for that does, else the only one."""
    ours, theirs = _versions(good), _versions(bad)
    differing = sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
    blame = "`verdiff blame` finds which of the other differences matters."
    if named:
        if line_name(named) in differing:
            return line_name(named)
        others = f"These do: {', '.join(differing)}." if differing else blame
        raise InputError(
            f"--good and --bad do not hold two different releases of {named}.",
            did_you_mean(named, differing) or others,
        )
    if not differing:
        raise InputError("--good and --bad hold the same release of every package.", blame)
    chosen = [name for name in differing if name in map(line_name, asked)] or differing
    if TENSORFLOW in differing or len(chosen) == 1:
        return TENSORFLOW if TENSORFLOW in differing else chosen[0]
    raise InputError(
        f"--good and --bad differ in {', '.join(chosen[:12])}{', …' * (len(chosen) > 12)}.",
        "Name one with --package, or let `verdiff blame` find which matters.",
    )


def _versions(packages: Mapping[str, str]) -> dict[str, Version]:
    found = {}
    for name in sorted(packages, key=len, reverse=True):
        try:
            found[line_name(name)] = Version(Version(packages[name]).public)
        except InvalidVersion:
            continue
    return found


def all_candidates(
    distributions: Sequence[str], options: BisectOptions, indexes: IndexOptions, gpu: bool
) -> list[Candidate]:
    """In version order, each from the first distribution that has it for this platform."""
    names = list(distributions)
    if is_tensorflow(names[0]):
        names = _tensorflow_distributions(names, options.nightly, gpu)
    found: dict[Version, Candidate] = {}
    for name in names:
        for release in index.releases(name, indexes):
            candidate = Candidate(name, release)
            known = found.get(candidate.version)
            if known is None or (candidate.pythons and not known.pythons):
                found[candidate.version] = candidate
    return [found[version] for version in sorted(found)]


def _tensorflow_distributions(own: list[str], nightly: bool, gpu: bool) -> list[str]:
    cpu_only = not gpu and any(name.endswith("-cpu") for name in own)
    names = ["tensorflow-cpu"] * cpu_only + own + [TENSORFLOW] + ["tensorflow-cpu"] * (not gpu)
    if nightly:
        names += ["tf-nightly-cpu"] * cpu_only + ["tf-nightly"]
    return list(dict.fromkeys(names))


def is_wanted(candidate: Candidate, options: BisectOptions) -> bool:
    if candidate.release.yanked and not options.yanked:
        return False
    if candidate.version.is_devrelease:
        return options.nightly
    return options.pre or not candidate.version.is_prerelease


def route(candidates: Sequence[Candidate], first: str, last: str) -> list[Stop]:
    """From Python `first` to `last`, changing only where the wheels end.

    Where it changes, one release comes twice, once on each Python, if any release has both.
    """
    stops: list[Stop] = []
    python = first
    for position, candidate in enumerate(candidates):
        ahead = candidates[position:]
        if candidate.pythons and not any(python in each.pythons for each in ahead):
            before = next((s.candidate for s in reversed(stops) if s.candidate.pythons), None)
            both = [each for each in candidate.pythons if before and each in before.pythons]
            python = _furthest(both or candidate.pythons, ahead, last)
            if before and both:
                at = max(i for i, stop in enumerate(stops) if stop.candidate is before)
                stops.insert(at + 1, Stop(before, python))
        stops.append(Stop(candidate, python))
    return stops


def _furthest(pythons: Sequence[str], ahead: Sequence[Candidate], last: str) -> str:
    def reach(python: str) -> int:
        return max(position for position, each in enumerate(ahead) if python in each.pythons)

    return max(pythons, key=lambda python: (python == last, reach(python), Version(python)))
