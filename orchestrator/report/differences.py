"""Builds the table that compares the environments' interpreters, variables and packages.

It keeps a reader from blaming a library for a change that is due to the interpreter.
"""

import difflib
import re
from collections.abc import Collection
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Run
from orchestrator.report.formatting import MISSING, format_file

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
# Those that most often carry a slowdown come first among the dependencies.
_USUAL_SUSPECTS = ("keras", "tf-keras", "numpy", "protobuf", "grpcio", "h5py", "wrapt")
_TENSORFLOW = {"tensorflow", "tensorflow-cpu", "tensorflow-gpu", "tf-nightly"}
_MOST_LEADING = 4
_DATE = "Resolved as of"


@dataclass(frozen=True)
class Property:
    """One row of the table of environments: a label, and each environment's value for it.

    The baseline's value comes first.
    """

    label: str
    values: list[str]

    @property
    def differs(self) -> bool:
        return len(set(self.values)) > 1


@dataclass(frozen=True)
class SideBySide:
    names: list[str]
    setup: list[Property]  # interpreter, date and variables
    requested: list[Property]  # the packages that were asked for
    dependencies: list[Property]
    imported: list[Property]  # the modules that state a version, as the workers saw them

    @property
    def changed_dependencies(self) -> list[Property]:
        return [row for row in self.dependencies if row.differs]

    @property
    def leading(self) -> list[Property]:
        """Returns the rows whose difference between the environments is likeliest to matter.

        The date as of which packages were resolved is left out, since it only explains their
        versions.
        """
        own = [row for row in (*self.requested, *self.setup) if row.differs and row.label != _DATE]
        return own + self.changed_dependencies[:_MOST_LEADING]


def side_by_side(environments: list[EnvironmentRecord], blamed: Collection[str] = ()) -> SideBySide:
    """Returns the table that compares the environments.

    Among the dependencies, the packages that provide the modules in `blamed` come first.
    """
    built = [environment for environment in environments if not environment.failure]
    packages = {name for environment in built for name in environment.packages}
    requested = packages & _requested(built)
    imported = {
        name
        for environment in built
        for name, modules in environment.modules.items()
        if any(module in environment.imported for module in modules)
    }

    def rank(name: str) -> tuple[bool, int, bool, bool, str]:
        is_blamed = any(m in blamed for each in built for m in each.modules.get(name, ()))
        everywhere = all(name in environment.packages for environment in built)
        suspicion = (*_USUAL_SUSPECTS, name).index(name)
        return not is_blamed, suspicion, name not in imported, not everywhere, name

    def row(name: str) -> Property:
        return Property(name, [environment.packages.get(name, MISSING) for environment in built])

    return SideBySide(
        names=[environment.name for environment in built],
        setup=_setup(built),
        requested=_one_tensorflow([row(name) for name in sorted(requested)]),
        dependencies=[row(name) for name in sorted(packages - requested, key=rank)],
        imported=[
            Property(module, [e.imported.get(module, MISSING) or "not stated" for e in built])
            for module in sorted({name for e in built for name, said in e.imported.items() if said})
        ],
    )


@dataclass(frozen=True)
class CodeChange:
    """A file that ran, and that differs between one side's revision and the last side's."""

    env: str
    file: str
    diff: str  # empty if the source is withheld


def code_changes(run: Run) -> list[CodeChange]:
    last = run.manifest.environments[-1].name
    changes = []
    for side in run.manifest.environments:
        for path, own in sorted(side.own_files.items()):
            texts = (run.sources.get(each, "").splitlines() for each in (own, path))
            names = (f"{name}/{format_file(path)}" for name in (side.name, last))
            (old, new), (before, after) = texts, names
            diff = "\n".join(difflib.unified_diff(old, new, before, after, lineterm=""))
            changes.append(CodeChange(side.name, format_file(path), diff))
    return changes


def _one_tensorflow(rows: list[Property]) -> list[Property]:
    """Returns the package rows, with TensorFlow's distributions merged into one row.

    One side may have `tensorflow`, for example, and another `tensorflow-cpu`.
    """
    own = [row for row in rows if row.label in _TENSORFLOW]
    held = [
        [v for v in side if v != MISSING] for side in zip(*(r.values for r in own), strict=True)
    ]
    if len(own) < 2 or any(len(versions) != 1 for versions in held):
        return rows
    joined = Property(" / ".join(row.label for row in own), [versions[0] for versions in held])
    return [joined, *(row for row in rows if row not in own)]


def _requested(environments: list[EnvironmentRecord]) -> set[str]:
    """Returns the names of the packages that the user asked for, plus TensorFlow's distributions.

    A long list of requirements, such as a `pip freeze`, is ignored, since it does not show which
    packages matter.
    """
    names = {
        str(canonicalize_name(match[0]))
        for environment in environments
        if len(environment.requirements) <= 5
        for requirement in environment.requirements
        if (match := _NAME.match(requirement))
    }
    return names | _TENSORFLOW


def _setup(environments: list[EnvironmentRecord]) -> list[Property]:
    rows = [
        Property("Revision", [e.revision[:10] or MISSING for e in environments]),
        Property("Python", [e.python or MISSING for e in environments]),
        Property("Python build", _builds(environments)),
        Property(_DATE, [str(e.as_of or MISSING) for e in environments]),
    ]
    variables = sorted({name for environment in environments for name in environment.variables})
    rows += [
        Property(name, [environment.variables.get(name, "unset") for environment in environments])
        for name in variables
    ]
    return [row for row in rows if set(row.values) - {MISSING}]


def _builds(environments: list[EnvironmentRecord]) -> list[str]:
    """Returns a description of each environment's Python build.

    If two different binaries have the same description, the start of each one's digest is added.
    """
    builds = []
    for environment in environments:
        twins = {
            other.python_id
            for other in environments
            if (other.python, other.python_build) == (environment.python, environment.python_build)
        }
        suffix = f" (binary {environment.python_id[:7]})" if len(twins) > 1 else ""
        builds.append((environment.python_build + suffix).strip() or MISSING)
    return builds
