"""Installs the user's own project, so that it has its metadata and still runs from its files.

The project's wheel goes into a thin, temporary virtualenv on top of the built environment. A
package that the revision has the source of is then taken out again. What the build added to it,
such as an extension, is put beside that source, as an editable install would do. So its lines stay
the user's, and no environment is built again for a change of code.

Outside a revision, the built environment has the project, and nothing may be put beside its source.
The thin virtualenv then only puts that source first, if the wheel holds nothing else.
"""

import filecmp
import os
import re
import shutil
import threading
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.environments import cache, folders, packages, pythons, revisions
from orchestrator.environments.failures import InstallError, explain_os_error
from orchestrator.environments.settings import settings_for
from orchestrator.environments.spec import Spec
from orchestrator.environments.tools import Tools, write_lines
from orchestrator.environments.variables import executable_in, is_environment, prefix_of
from orchestrator.errors import BuildError, InputError
from orchestrator.files import delete
from orchestrator.model.environment import Environment
from orchestrator.model.records import Notice
from orchestrator.model.variant import Checkout

_EXTENSION = re.compile(r"([^.]+)\.(.+\.)?(so|pyd)")
_DEEPEST_SOURCE = 3  # folders below the project, as in python/src/
_NO_SOURCE = ("build", "dist", "node_modules")
_SHEBANG_BYTES = 1024
_installed: dict[tuple[Path, Checkout | None], Environment] = {}  # by the environment's interpreter
_writing = threading.Lock()  # sides may share a checkout


def with_project(
    environment: Environment,
    checkout: Checkout | None,
    spec: Spec,
    on_progress: Callable[[str], None],
) -> Environment:
    """Returns the environment in which the project runs from its files. Raises BuildError."""
    key = environment.executable, checkout
    if key not in _installed:
        tools = Tools(settings_for(spec.index_options), environment.log, on_progress)
        try:
            with cache.downloading():
                _installed[key] = (
                    _install(environment, checkout, spec, tools)
                    if checkout
                    else _with_sources_first(environment, spec, tools)
                )
        except (BuildError, InputError, OSError) as error:
            failure = explain_os_error(error) if isinstance(error, OSError) else error
            cause = revisions.as_named(failure.cause)
            raise BuildError(f"Cannot build {spec.name}: {cause}", failure.remedy) from error
    done = _installed[key]
    return replace(
        environment, executable=done.executable, beneath=done.beneath, notices=done.notices
    )


def _install(environment: Environment, checkout: Checkout, spec: Spec, tools: Tools) -> Environment:
    facts = pythons.describe(environment.executable)
    interpreter = pythons.interpreter_of(environment.executable, facts)
    wheels, notices = {}, list(environment.notices)
    made = checkout.build and folders.output_of_command(checkout, environment, tools)
    for project in checkout.projects:
        try:
            wheels[project] = folders.wheel_of(project, interpreter, tools, spec.as_of)
        except InstallError as error:
            notices.append(_runs_unbuilt(error))
    if made:
        _unpack(made, checkout.root)
    roots = list(_shadowed(checkout, [*map(Path, facts.sites)]))
    environment = replace(environment, notices=tuple(notices))
    if not (wheels or roots):
        return environment
    layer = _new_layer(environment, tools)
    site = packages.site_folders(layer)[0]
    for project, wheel in wheels.items():
        before = set(site.iterdir())
        options = ["--no-deps", "--no-index", "--link-mode=copy", "--no-cache"]
        tools.uv("pip", "install", f"--python={executable_in(layer)}", *options, wheel)
        with _writing:
            roots += _move_beside_sources(set(site.iterdir()) - before, project, checkout.root)
    return _beneath(layer, environment, roots)


def _with_sources_first(environment: Environment, spec: Spec, tools: Tools) -> Environment:
    """Returns the environment with the sources of the user's project before its installed copy."""
    found = packages.installed(pythons.describe(environment.executable).sites)
    own = (name for name, at in folders.local_projects(spec).items() if at == spec.own_project)
    name = next((each for each in own if each in found), None)
    if name is None or spec.own_project is None:
        return environment
    tops = set(packages.top_level(found[name]))
    files = [each for each in found[name].files or () if each.parts[0].partition(".")[0] in tops]
    files = [each for each in files if each.suffix != ".pyc"]
    if not files:
        return environment
    for folder in _folders_near(spec.own_project, _DEEPEST_SOURCE):
        if all(_are_alike(Path(each.locate()), folder / each) for each in files):
            return _beneath(_new_layer(environment, tools), environment, [folder])
    notice = Notice(
        message=f"{name} is installed with files that its folder lacks, so it counts as a library.",
        remedy='For its lines, give each side as in -e "git:WORKTREE numpy==2.0.0".',
        warns=False,
    )
    return replace(environment, notices=(*environment.notices, notice))


def _new_layer(environment: Environment, tools: Tools) -> Path:
    facts = pythons.describe(environment.executable)
    interpreter = pythons.interpreter_of(environment.executable, facts)
    layer = revisions.temporary_folder()
    tools.uv("venv", "--no-project", f"--python={interpreter.executable}", layer)
    return layer


def _beneath(layer: Path, environment: Environment, roots: list[Path]) -> Environment:
    """Returns the environment as seen through a layer, which has `roots` before its packages."""
    sites = pythons.describe(environment.executable).sites
    below = (f"import site; site.addsitedir({each!a})" for each in sites)
    own = (f"import sys; sys.path.append({str(each)!a})" for each in dict.fromkeys(roots))
    write_lines(packages.site_folders(layer)[0] / "verdiff-project.pth", [*own, *below])
    beneath = prefix_of(environment.executable)
    if is_environment(beneath):
        adopt_programs(environment.executable.parent, executable_in(layer).parent)
    return replace(environment, executable=executable_in(layer), beneath=beneath)


def _runs_unbuilt(error: InstallError) -> Notice:
    cause = revisions.as_named(error.cause).rstrip(".")
    return Notice(message=f"{cause}. So it runs from its folder, without being installed.")


def _move_beside_sources(installed: set[Path], project: Path, root: Path) -> Iterator[Path]:
    """Moves a wheel's packages onto their sources, and yields the folders that those lie in."""
    tops = {top: _files_at(top) for top in installed if not top.name.endswith(".dist-info")}
    built = {m[1] for fs in tops.values() for f in fs if (m := _EXTENSION.fullmatch(f.name))}
    for path in _files_at(project) if built else ():
        if path.is_symlink() and (old := _EXTENSION.fullmatch(path.name)) and old[1] in built:
            path.unlink()  # it is borrowed from a build of the working tree
    candidates = list(_folders_near(project, _DEEPEST_SOURCE))
    for top, files in sorted(tops.items()):
        names = [path.relative_to(top.parent) for path in files]
        modules = [name for name in names if name.suffix == ".py"]
        matches = {
            folder: sum(_are_alike(top.parent / name, folder / name) for name in modules)
            for folder in candidates
            if os.path.exists(folder / top.name)
        }
        source = max(matches, key=matches.__getitem__, default=None)
        if source and matches[source]:
            for name in names:
                if not _are_alike(top.parent / name, source / name):
                    shutil.copy2(top.parent / name, _cleared(source / name, root))
            delete(top)
            yield source


def _unpack(archive: Path, root: Path) -> None:
    with _writing, zipfile.ZipFile(archive) as files:
        for each in files.infolist():
            place = _cleared(root / each.filename, root)
            place.write_bytes(files.read(each))
            place.chmod(each.external_attr >> 16 & 0o777)


def _cleared(place: Path, root: Path) -> Path:
    """Makes a path in a checkout ready to be written, so that no link leads to a user's file."""
    for folder in (each for each in reversed(place.parents) if root in each.parents):
        if folder.is_symlink() and not folder.resolve().is_relative_to(root):
            borrowed = folder.resolve()
            folder.unlink()
            folder.mkdir()
            for entry in borrowed.iterdir() if borrowed.is_dir() else ():
                (folder / entry.name).symlink_to(entry)
        folder.mkdir(exist_ok=True)
    place.unlink(missing_ok=True)
    return place


def _files_at(top: Path) -> list[Path]:
    if not top.is_dir():
        return [top]
    return [Path(folder, name) for folder, _, names in os.walk(top) for name in names]


def _are_alike(one: Path, other: Path) -> bool:
    return os.path.isfile(other) and filecmp.cmp(one, other, shallow=False)


def _folders_near(top: Path, depth: int) -> Iterator[Path]:
    """Yields a folder and those below it that may hold a package's source, the nearest first."""
    level = [top]
    for _ in range(depth + 1):
        yield from level
        inside = (each for folder in level for each in sorted(folder.iterdir()))
        level = [
            each
            for each in inside
            if each.is_dir() and not each.is_symlink()
            if not (each.name.startswith(".") or each.name in _NO_SOURCE)
            if not os.path.exists(each / "__init__.py")
        ]


def _shadowed(checkout: Checkout, sites: list[Path]) -> Iterator[Path]:
    """Yields the project's folders that hold a package of which the environment has a release.

    A plugin's dependency can bring one in. An unrelated package of the same name has other modules.
    """
    current = checkout.place_of(Path.cwd().resolve(), checkout.repository)
    for folder in (each for each in (current / "src", current) if each.is_dir()):
        for own in folder.glob("*/__init__.py"):
            ours = {path.name for path in own.parent.glob("*.py")}
            for site in sites:
                theirs = {path.name for path in (site / own.parent.name).glob("*.py")}
                if own.parent.name not in ("tests", "test") and 2 * len(ours & theirs) > len(
                    theirs
                ):
                    yield folder


def adopt_programs(beneath: Path, own: Path) -> None:
    """Gives the layer the environment's programs, with its own Python in their first lines."""
    old, new = (os.fsencode(folder / "python") for folder in (beneath, own))
    for program in beneath.iterdir():
        place = own / program.name
        if os.path.lexists(place) or program.name.startswith("python") or not program.is_file():
            continue
        with program.open("rb") as file:
            head = file.read(_SHEBANG_BYTES)
            if head.startswith(b"#!") and old in head:
                place.write_bytes(head.replace(old, new) + file.read())
                shutil.copymode(program, place)
            else:
                place.symlink_to(program)
