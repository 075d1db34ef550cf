"""Code that shows the worst finding with nothing of ours installed."""

import ast
import inspect
import re
import shlex
import warnings
from dataclasses import dataclass
from pathlib import PurePosixPath

from orchestrator.analysis.findings import Findings
from orchestrator.model.case import Case
from orchestrator.model.run import Run
from orchestrator.report.overview import worst_regressions
from orchestrator.report.templating import TEMPLATES

_COMPAT_V1 = (
    "import runpy, sys, tensorflow.compat.v1 as tf; tf.disable_v2_behavior(); "
    'sys.modules["tensorflow"] = tf; del sys.argv[0]; '
    'runpy.run_path(sys.argv[0], run_name="__main__")'
)


@dataclass(frozen=True)
class Reproducer:
    case: str
    files: dict[str, str]
    command: str

    @property
    def size(self) -> int:
        return sum(map(len, self.files.values()))


def reproducer(run: Run, findings: Findings) -> Reproducer | None:
    chosen = worst_regressions(findings, most=1) or findings.comparisons
    if not chosen:
        return None
    case = chosen[0].case
    workload = next((w for w in run.manifest.workloads if w.name == case.workload), None)
    if workload is None:
        return None
    files = {path: run.sources[path] for path in workload.files if path in run.sources}
    if not files:
        return None
    if workload.kind == "asv":
        return _asv(case, files)
    settings = run.manifest.settings
    script = workload.path
    if workload.kind == "notebook" and script in files:
        if _needs_ipython(files[script]):
            return None
        script = str(PurePosixPath(script).with_suffix(".py"))
        files = {script if path == workload.path else path: text for path, text in files.items()}
    words = ["python", *(["-c", _COMPAT_V1] if settings.compat_v1 else []), script]
    if workload.kind == "tf-benchmark":
        command = f"{shlex.join(words)} --benchmark_filter=.  # --benchmarks=. on older versions"
        return Reproducer(case.name, files, command)
    return Reproducer(case.name, files, shlex.join([*words, *settings.script_args]))


def _asv(case: Case, files: dict[str, str]) -> Reproducer | None:
    """The case's module and the local ones that it names, with a driver that times it."""
    dotted = case.name.partition("[")[0].replace("/", ".")
    for length in (1, 2):  # a function, or a class and its method
        module, *attributes = dotted.rsplit(".", length)
        path = next((p for p in files if f".{_module(p)}".endswith(f".{module}")), None)
        if path is not None and case.kind == "time":
            break
    else:
        return None
    needed = [path]
    for importer in needed:  # grows as it is read
        needed += [p for p in files if p not in needed and _imports(files[importer], p)]
    # A plain module finds its siblings by name, so it goes at the top with them.
    in_package = re.search(r"^\s*from \.", files[path], re.MULTILINE)
    top = "" if in_package else path.removesuffix(PurePosixPath(path).name)
    shown = {p.removeprefix(top): files[p] for p in needed}
    driver = (TEMPLATES / "time_case.py.txt").read_text(encoding="utf-8")
    pinned = ["taskset", "-c", "0"] if case.cpus == 1 else []
    command = shlex.join(
        [*pinned, "python", "time_case.py", _module(path.removeprefix(top)), *attributes]
    )
    return Reproducer(case.name, {**shown, "time_case.py": driver}, command)


def _needs_ipython(source: str) -> bool:
    """Whether it awaits at the top level, which `python` refuses."""
    try:
        with warnings.catch_warnings(action="ignore"):
            code = compile(source, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    except (SyntaxError, ValueError, RecursionError):  # its own Python may be newer than ours
        return False
    return bool(code.co_flags & inspect.CO_COROUTINE)


def _module(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _imports(source: str, path: str) -> bool:
    statements = re.findall(r"^[ \t]*(?:import|from) .*", source, re.MULTILINE)
    return _module(path).rpartition(".")[2] in re.findall(r"\w+", " ".join(statements))
