"""Finds a source for each private package that a rerun needs.

The public index must not be asked for such packages.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.environments import index, provenance, wheels
from orchestrator.environments.packages import name_in
from orchestrator.environments.pythons import minor_of
from orchestrator.environments.requirements import ARCHIVES, exact_version, read_requirement
from orchestrator.environments.settings import is_public, settings_for
from orchestrator.environments.spec import Pin
from orchestrator.errors import InputError, did_you_mean
from orchestrator.experiments.hybrids import imported
from orchestrator.model.environment import EnvironmentRecord, Provenance
from orchestrator.model.records import Notice
from orchestrator.phrases import join_words
from orchestrator.redaction.credentials import without_credentials
from orchestrator.redaction.package_names import described, public_names
from orchestrator.redaction.well_known import is_well_known

_MOST_NAMED = 20


@dataclass(frozen=True)
class Supplies:
    """The user's choices for a bundle's private packages: supply, take from the index, or omit."""

    locations: Sequence[str] = ()  # each is [SIDE=]LOCATION
    from_index: Sequence[str] = ()
    without: Sequence[str] = ()


@dataclass(frozen=True)
class _Need:
    record: EnvironmentRecord
    pin: Pin
    provenance: Provenance

    def __str__(self) -> str:
        return described(self.pin.name, self.pin.version, self.provenance)

    @property
    def identity(self) -> tuple[str, str]:
        return self.pin.version, self.provenance.contents


@dataclass(frozen=True)
class _Offer:
    text: str  # as it was typed
    side: str  # empty for any
    requirement: Requirement

    def serves(self, need: _Need) -> bool:
        wanted = self.requirement
        if wanted.name != need.pin.name or self.side not in ("", need.record.name):
            return False
        name = index.file_name(wanted.url or "")
        if name.endswith(".whl") and index.wheel_rank(name, minor_of(need.record.python)) is None:
            return False
        version = exact_version(wanted)
        is_chosen = self.side and self.text.endswith(ARCHIVES)
        return bool(is_chosen or not version or _is_version(version, need.pin))


@dataclass
class Supplied:
    pins: dict[str, list[Pin]] = field(default_factory=dict)  # by environment
    notices: list[Notice] = field(default_factory=list)


def supplied(
    records: Sequence[EnvironmentRecord], sources: Mapping[str, Mapping[str, str]], given: Supplies
) -> Supplied:
    """Finds a source for each of a bundle's private packages, and returns the pins to install.

    It raises an error that names every needed package without a source. `sources` maps each
    environment's name to its version of the bundle's source files.
    """
    needs = [_Need(r, *each) for r in records for each in provenance.divided(r)[1].items()]
    offers = [offer for text in given.locations for offer in _offers(text, records)]
    offered = _offered(needs, offers)
    vouched, dropped = _names(given.from_index, needs), _names(given.without, needs)
    public, used = public_names(records), _used(records)
    found, lacking, idle, bundled = Supplied(), [], set(), set()
    for need, offer in zip(needs, offered, strict=True):
        name, pins = need.pin.name, found.pins.setdefault(need.record.name, [])
        if name in dropped:
            continue
        if offer:
            pins.append(Pin(name, url=offer.requirement.url or ""))
        elif name in vouched:
            pins.append(_vouched_for(need))
        elif (need.provenance.may_be_public and name in public) or _is_at_hand(need):
            pins.append(need.pin)
        elif files := _in_sources(need, needs, sources[need.record.name]):
            pins.append(Pin(name, url=wheels.of_files(name, need.pin.version, files).as_uri()))
            bundled.add(name)
        elif name in used or need.provenance.kind == "editable":
            lacking.append(need)
        else:
            idle.add(name)
    if lacking:
        raise _lack(lacking)
    found.notices += _notices(bundled, idle, dropped)
    return found


def _vouched_for(need: _Need) -> Pin:
    """Returns the pin for a package that the user says to take from the index.

    It raises an error if what the index has under that name must be someone else's package.
    """
    name, mark = need.pin.name, need.provenance
    if mark.may_be_public:
        return need.pin
    if is_well_known(name):
        return replace(need.pin, hashes=())  # the public build stands in for the reporter's
    indexes = settings_for().indexes_for(name)
    if mark.contents or any(is_public(table["url"]) for table in indexes):
        raise InputError(
            f"The reporter had {need}, so what the index has under that name is another thing.",
            "Give it with --supply instead.",
        )
    return need.pin


def _notices(bundled: set[str], idle: set[str], dropped: set[str]) -> Iterator[Notice]:
    if bundled:
        yield Notice(
            message=f"The bundle's own sources stand in for {_listed(bundled)}. They hold only "
            "the files that ran.",
            remedy="--supply gives the whole project.",
        )
    if idle:
        yield Notice(
            message="Left out, as not known to be public and not seen to be imported: "
            f"{_listed(idle)}.",
            remedy="--supply or --from-index adds one.",
        )
    if dropped:
        yield Notice(message=f"Left out by --without: {_listed(dropped)}.")


def _offers(text: str, records: Sequence[EnvironmentRecord]) -> Iterator[_Offer]:
    side = next((each.name for each in records if text.startswith(f"{each.name}=")), "")
    location = text[len(side) + 1 :] if side else text
    path = Path(location).expanduser()
    if path.is_dir() and not any((path / n).is_file() for n in ("pyproject.toml", "setup.py")):
        lines = [str(each.absolute()) for each in sorted(path.iterdir())]
        lines = [line for line in lines if index.archive_at(line)]
    else:
        lines = [str(path.absolute()) if path.exists() else location]
    is_mistyped_side = not side and not path.exists() and re.match(r"[\w.+-]+=(?!=)", text)
    requirements = [] if is_mistyped_side else [read_requirement(n, Path.cwd()) for n in lines]
    if not requirements or not all(each.url for each in requirements):
        raise InputError(
            f"--supply {without_credentials(text)} names no package's file or folder.",
            "Give a wheel, a folder of wheels, a project's folder or 'NAME @ URL', after SIDE= if "
            f"it is for one of {join_words([each.name for each in records])}.",
        )
    return (_Offer(text, side, each) for each in requirements)


def _offered(needs: Sequence[_Need], offers: Sequence[_Offer]) -> list[_Offer | None]:
    """Returns, for each needed private package, the `--supply` value that provides it, or None.

    If several do, one given for the package's own side is preferred, and after that a wheel.
    """
    ranked = sorted(offers, key=lambda o: (not o.side, not str(o.requirement).endswith(".whl")))
    chosen = [next((offer for offer in ranked if offer.serves(need)), None) for need in needs]
    for text in {offer.text for offer in offers} - {offer.text for offer in chosen if offer}:
        raise InputError(
            f"--supply {without_credentials(text)} holds nothing that the bundle lacks.",
            f"It lacks {_listed({f'{n.pin.name} {n.pin.version}' for n in needs}) or 'nothing'}. "
            "A wheel must fit the side's Python, and another version needs SIDE= before it.",
        )
    for offer in filter(None, chosen):
        served = [need for need, each in zip(needs, chosen, strict=True) if each is offer]
        # The sides would be alike, and "same" would wrongly contradict the reporter.
        if len({need.identity for need in served}) > 1:
            each = " ".join(f"--supply {need.record.name}=LOCATION" for need in served)
            raise InputError(
                f"The sides differ in {offer.requirement.name}, so one copy cannot serve them all.",
                f"Give each its own: {each}",
            )
    return chosen


def _names(typed: Sequence[str], needs: Sequence[_Need]) -> set[str]:
    names = {name_in(word) for text in typed for word in text.replace(",", " ").split()}
    known = {need.pin.name for need in needs}
    if unknown := names - known:
        raise InputError(
            f"{min(unknown)} is not among the packages that the bundle lacks.",
            did_you_mean(min(unknown), known) or f"It lacks {_listed(known) or 'none'}.",
        )
    return names


def _used(records: Sequence[EnvironmentRecord]) -> set[str]:
    """Returns the names of the packages that a stored run requested or imported.

    If the run recorded no imports, it returns all packages.
    """
    if not any(record.imported for record in records):
        return {name for record in records for name in record.packages}
    unlisted = (name for r in records for name in r.packages if name not in r.modules)
    built = (name for r in records if r.origin != "existing" for name in r.packages)
    return {*imported(records), *unlisted, *built}


def _is_at_hand(need: _Need) -> bool:
    """Returns whether a private index has the needed release of a package.

    It returns False without looking if the look-up could reach the public index.
    """
    if need.provenance.contents or settings_for().may_publish(need.pin.name):
        return False
    return any(_is_version(each.version, need.pin) for each in index.releases(need.pin.name))


def _is_version(version: str, pin: Pin) -> bool:
    try:
        return SpecifierSet(f"=={pin.version}").contains(version, prereleases=True)
    except InvalidSpecifier:
        return version == pin.version


def _in_sources(need: _Need, needs: Sequence[_Need], sources: Mapping[str, str]) -> dict[str, str]:
    """Returns a private package's files from the bundle's sources, keyed by installed path.

    The result is empty unless the workload imported the package from the workload's own folder.
    """
    record, name = need.record, need.pin.name
    modules = record.modules.get(name) or [name.replace("-", "_")]
    is_alike = all(each.identity == need.identity for each in needs if each.pin.name == name)
    if record.imported.keys() & modules or not (is_alike or record.revision):
        return {}
    tops = "|".join(re.escape(module) for module in modules if module.isidentifier())
    starts = (re.fullmatch(rf"((?:.*/)?)(?:{tops})(?:/__init__)?\.py", path) for path in sources)
    root = min((match[1] for match in starts if match and tops), key=len, default=None)
    if root is None:
        return {}
    inside = {path.removeprefix(root): t for path, t in sources.items() if path.startswith(root)}
    return {path: text for path, text in inside.items() if re.match(rf"({tops})(/|\.py$)", path)}


def _lack(lacking: Sequence[_Need]) -> InputError:
    sides: dict[str, list[str]] = {}
    for need in lacking:
        sides.setdefault(str(need), []).append(need.record.name)
    listed = "; ".join(f"{what} (in {join_words(names)})" for what, names in sides.items())
    remedy = "Give each with --supply [SIDE=]LOCATION, which takes a wheel, a folder of wheels, a "
    remedy += "project's folder or 'NAME @ URL', or leave it out with --without NAME."
    if doubtful := sorted({need.pin.name for need in lacking if need.provenance.may_be_public}):
        remedy += " If you know that the index has the reporter's package under such a name, add "
        remedy += f"--from-index {','.join(doubtful)}"
    return InputError(
        "Nothing was built. These packages are not asked of the public index, where anyone may "
        f"have taken their names: {listed}.",
        remedy,
    )


def _listed(names: set[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return join_words([*sorted(names)[:_MOST_NAMED], *([f"{rest} more"] if rest > 0 else [])])
