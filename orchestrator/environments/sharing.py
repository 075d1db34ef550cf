"""Makes the sides alike in what is not being compared: the Python and the `--with` packages."""

from collections.abc import Sequence
from datetime import date

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.environments import interpreters
from orchestrator.environments.pinning import applies, releases_for, unknown_package
from orchestrator.environments.pythons import is_settled
from orchestrator.environments.sides import PlannedEnvironment
from orchestrator.environments.spec import today
from orchestrator.model.records import Notice


def share_python(sides: Sequence[PlannedEnvironment]) -> None:
    """Gives each side that has none yet the Python that the most sides can use."""
    existing = {side.minor: side.python for side in reversed(sides) if side.request.existing}
    for side in sides:
        side.python = existing.get(side.python, side.python)
    waiting = [(side, side.suitable_pythons()) for side in sides if not side.python]
    while waiting:
        minor = _best_python(sides, waiting)
        # The very binary that another side already has, since builds differ in speed.
        python = next((side.python for side in sides if side.minor == minor), minor)
        for side, suitable in waiting:
            if minor in suitable:
                side.settle_on(python, minor)
        waiting = [(side, suitable) for side, suitable in waiting if not side.python]


def _best_python(
    sides: Sequence[PlannedEnvironment], waiting: list[tuple[PlannedEnvironment, list[str]]]
) -> str:
    def users(minor: str) -> list[PlannedEnvironment]:
        settled = [side for side in sides if side.minor == minor]
        return settled + [side for side, suitable in waiting if minor in suitable]

    def reach(minor: str) -> tuple[bool, int]:
        """Every ratio is against the baseline, so sharing with it counts most."""
        return any(side is sides[0] for side in users(minor)), len(users(minor))

    def ripeness(minor: str) -> tuple[bool, int]:
        """The newest of those that were a year old by then, else the oldest."""
        settled = is_settled(minor, min(side.as_of or today() for side in users(minor)))
        return settled, Version(minor).minor * (1 if settled else -1)

    offered = {minor for _, suitable in waiting for minor in suitable}
    widest = max(map(reach, offered))
    best = sorted((each for each in offered if reach(each) == widest), key=ripeness, reverse=True)
    taken = [minor for minor in best if any(side.minor == minor for side in sides)]
    if taken or not interpreters.prefers_installed():
        return (taken or best)[0]
    return next(filter(interpreters.find, best), best[0])


def share_addition(
    addition: Requirement, sides: Sequence[PlannedEnvironment]
) -> str | Notice | None:
    """A pin that has wheels for every side, or else a notice. None when there is no choice."""
    name = addition.name
    if addition.url or not all(applies(addition, side.minor) for side in sides):
        return None
    held = [side.versions[name] for side in sides if name in side.versions]
    if len(held) == len(sides):
        return None
    releases = releases_for(addition, sides[0].request.index_options)
    if not releases:
        raise unknown_package(name)
    source_only = not any(release.wheels for release in releases)
    common = [
        release
        for release in releases
        if addition.specifier.contains(release.version)
        and not (release.yanked or release.prerelease)
        and all(
            side.minor in (release.source_pythons if source_only else release.wheels)
            for side in sides
        )
    ]
    if len(sides) == 1:
        return None
    if not common:
        return Notice(
            message=f"No one version of {name} has wheels for every side, so each gets its own."
        )
    earliest = min(side.as_of or today() for side in sides)
    in_time = [release for release in common if (release.uploaded or date.min) <= earliest]
    already = [release for release in common if release.version in held]
    return f"{name}=={(already or in_time or common[:1])[-1].version}"
