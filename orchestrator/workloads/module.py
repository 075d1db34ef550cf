"""`-m MODULE`: a script that is found by its name, and imported with its package."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from orchestrator.errors import InputError, did_you_mean
from orchestrator.measure.workload import Reproducer
from orchestrator.model.case import Case, Region
from orchestrator.model.run import Run, WorkloadRecord
from orchestrator.sources.text import read_source
from orchestrator.worker.protocol import Task
from orchestrator.workloads.script import Script, module_name

_INSTALLED = '''"""python -m {name}"""
import runpy
{parent}
runpy.run_module("{name}", run_name="__main__", alter_sys=True)
'''


@dataclass
class PythonModule(Script):
    """A module that runs as under `python -m`.

    `package` is the folder that holds its top-level package, and `name` is its dotted name.
    """

    precedence = 90
    runner = "module"

    @classmethod
    def detects(cls, path: Path) -> bool:
        return False

    @classmethod
    def read(cls, path: Path) -> Self:
        root, current = module_name(path)[0], Path.cwd().resolve()
        return cls(path, read_source(path), root, current if root == current / "src" else root)

    @classmethod
    def named(cls, name: str) -> Script:
        """Returns the module of that name from the current folder, or else from `src/`.

        Any other module is left for the environments to find.
        """
        parts, current = name.split("."), Path.cwd().resolve()
        if not all(part.replace("-", "_").isidentifier() for part in parts) or parts[-1] == "py":
            dotted = name.removesuffix(".py").strip("/").removeprefix("src/").replace("/", ".")
            remedy = (
                f"Did you mean -m {dotted}?" if dotted != name else "Write it as package.train."
            )
            raise InputError(f"-m {name} is not the name of a module.", remedy)
        for root in (current, current / "src"):
            place = root.joinpath(*parts)
            for path in (place / "__main__.py", place.with_name(f"{parts[-1]}.py")):
                if path.is_file():
                    return cls(path, read_source(path), root, current, name=name)
            if (root / parts[0] / "__init__.py").is_file():
                raise _not_found(name, place)
        parent = f"import {name.rpartition('.')[0]}\n" if len(parts) > 1 else ""
        source = _INSTALLED.format(name=name, parent=parent)
        return Script(current / f"run-{name}.py", source, current, current, name=name)

    @classmethod
    def reproducer(
        cls, run: Run, record: WorkloadRecord, case: Case, files: dict[str, str]
    ) -> Reproducer | None:
        settings, parts = run.manifest.settings, Path(record.path).with_suffix("").parts
        root, inner = parts[: -1 - record.package_depth], parts[-1 - record.package_depth :]
        name = ".".join(inner).removesuffix(".__main__")
        variable = f"PYTHONPATH={shlex.quote('/'.join(root))} " if root else ""
        command = variable + shlex.join(["python", "-m", name, *settings.script_args])
        return None if settings.compat_v1 else Reproducer(case.name, files, command)

    def task(self) -> Task:
        name = ".".join(self.path.with_suffix("").relative_to(self.package).parts)
        return {**super().task(), "target": name}

    def remedy(self, reason: str) -> str:
        return ""

    def leading_regions(self) -> Sequence[Region]:
        if self.path.parent == self.package:
            return []
        source = f"import {'.'.join(self.path.parent.relative_to(self.package).parts)}"
        return [Region(line=0, end_line=0, source=source, is_import=True)]

    def _version_at(self, path: Path) -> Self:
        return replace(self, source=read_source(path))


def _not_found(name: str, place: Path) -> InputError:
    if place.is_dir():
        inner = sorted(each.stem for each in place.glob("[!_]*.py"))
        return InputError(
            f"{name} is a package without a __main__.py, so it cannot be run.",
            f"Name one of its modules: {', '.join(f'{name}.{each}' for each in inner[:8])}.",
        )
    near = os.listdir(place.parent) if place.parent.is_dir() else []
    return InputError(
        f"There is no module {name} in this project.",
        did_you_mean(place.name, [each.removesuffix(".py") for each in near]),
    )
