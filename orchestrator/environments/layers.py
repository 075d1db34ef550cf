"""Works out which packages move when some are installed into a built environment.

As few as possible do. They are then built as a layer, and the environment itself is not changed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path

from orchestrator.environments import packages
from orchestrator.environments.cache import Answer
from orchestrator.environments.packages import is_tensorflow, name_in
from orchestrator.environments.provenance import whereabouts_of
from orchestrator.environments.resolver import Resolver, pins_in
from orchestrator.environments.spec import Pin, Spec, pins_of, write_lock
from orchestrator.model.environment import Environment


def planned(spec: Spec, beneath: Environment) -> Spec:
    """Returns the plan of a spec's layer alone, as additions to the environment `beneath` it."""
    assert spec.layer
    own = Spec(
        spec.name,
        spec.origin,
        as_of=spec.layer.as_of,
        variables=spec.variables,
        additions=spec.layer.requirements,
        index_options=spec.index_options,
        existing=beneath.executable,
        layer=spec.layer,
    )
    found = whereabouts_of(spec, beneath.record, beneath.executable, beneath.record)
    return found.without(found.urls.keys() & map(name_in, own.additions)).applied_to(own)


def resolve(spec: Spec, installed: Mapping[str, Distribution], resolver: Resolver) -> Answer:
    """Returns the versions that differ from the installed ones once the additions are there.

    An installed package that does not accept them moves too. TensorFlow is never installed under a
    second name, which would overwrite its files.
    """
    present = packages.versions(installed)
    asked = set(map(name_in, spec.additions))
    own = [version for name, version in present.items() if is_tensorflow(name)]
    has_other_name = own and "tensorflow" not in present and not any(map(is_tensorflow, asked))
    wanted = replace(spec, requirements=spec.additions)
    if has_other_name:
        wanted = replace(wanted, constraints=(f"tensorflow=={own[0]}",))
    while True:
        answer = resolver.remembered(wanted, pins_of(present))
        pins = [p for p in pins_in(answer) if not (has_other_name and p.name == "tensorflow")]
        moved = [
            p for p in pins if (p.name in asked if p.url else present.get(p.name) != p.version)
        ]
        others = {n: each for n, each in installed.items() if n not in {p.name for p in pins}}
        if not (unhappy := _refusing(others, moved, present, resolver.interpreter.version)):
            return answer.model_copy(update={"text": write_lock(moved)})
        wanted = replace(wanted, requirements=(*wanted.requirements, *unhappy))


def seen_through(sites: Sequence[str], moved: Sequence[Pin], layer: Path) -> Iterator[str]:
    """Yields the folders of packages that a layer shows of the environment beneath it.

    TensorFlow loads kernels from every copy of itself that is on the path. So a layer that replaces
    it shows links to all else.
    """
    replaces_it = any(is_tensorflow(pin.name) for pin in moved)
    for number, site in enumerate(map(Path, sites)):
        if not (replaces_it and (site / "tensorflow" / "core" / "kernels").is_dir()):
            yield str(site)
            continue
        links = layer / "beneath" / str(number) / "site-packages"
        links.mkdir(parents=True)
        for each in site.iterdir():
            if each.name != "tensorflow":
                (links / each.name).symlink_to(each)
        yield str(links)


def _refusing(
    others: Mapping[str, Distribution], moved: list[Pin], present: Mapping[str, str], python: str
) -> list[str]:
    """Returns the packages that accept the present version of a moved one, and not its new one."""
    versions = {pin.name: pin.version for pin in moved if pin.version and pin.name in present}
    return [
        name
        for name, distribution in others.items()
        if any(
            each.specifier.contains(present[needed], True)
            and not each.specifier.contains(versions[needed], True)
            for each in packages.requirements_of(distribution, python)
            if (needed := name_in(each.name)) in versions
        )
    ]
