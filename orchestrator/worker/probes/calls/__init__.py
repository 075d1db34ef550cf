"""Records which functions each of the user's calls reaches, and where packages are imported.

For each package, it records the user's line that first imports it. The result is a
`model.calls.Calls`. Observations are written to a file, so that those of forked processes count
too.
"""

import ast
import builtins
import json
import os
import sys
import types
from typing import Any, Dict, List, Optional, Set, Tuple

from ...origins import users_file
from ...protocol import ProbeSetup
from ...readings.function_names import Namer
from .. import Probe
from ..hook import Hook
from ..user_modules import rewrite_on_import
from . import callees, sites

_MOST_CALLEES = 2  # of one site; a second already rules out an edit


def create(options: ProbeSetup) -> Probe:
    return _CallsProbe(options["roots"], options["folder"])


class _Site:
    def __init__(self, file: str, number: int, arguments: sites.Arguments) -> None:
        self.file, self.number, self.arguments = file, number, arguments
        self.callees: List[Dict[str, Any]] = []
        self.last: object = None  # stands for the callee of the pass before


class _CallsProbe(Probe):
    def __init__(self, roots: List[str], folder: str) -> None:
        self._home = roots[-1:]
        self._namer = Namer(roots)
        self._sites: List[_Site] = []
        self._log = os.path.join(folder, ".verdiff-calls")
        self._preloaded: Set[str] = {name.partition(".")[0] for name in sys.modules}
        with open(self._log, "w"):
            pass
        setattr(builtins, sites.HOOK, Hook(self._notice))
        rewrite_on_import(self._home, self._rewrite)
        sys.meta_path.insert(0, self)
        # Otherwise pytest compiles the tests itself, or loads them from its own bytecode.
        os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "") + " --assert=plain"

    def rewrite(self, tree: ast.Module, path: str) -> None:
        self._rewrite(tree, path, users_file(path, self._home) or "")

    def result(self, calls: int) -> Any:
        found: Dict[str, Any] = {"files": {}, "imports": {}}
        with open(self._log, encoding="utf-8") as log:
            notes = [json.loads(line) for line in log if line.endswith("\n")]
        for kind, name, value in notes:
            if kind == "imports":
                found["imports"][name] = value
            elif kind == "files":
                found["files"].setdefault(name, {"count": value, "sites": {}})
            else:
                known = found["files"][name]["sites"].setdefault(str(value[0]), [])
                if value[1] not in known:
                    known.append(value[1])
        return found

    def _notice(self, event: Any, value: Any) -> None:
        if type(event) is int:
            self._calling(event, value)
        else:
            self._importing(event)

    def _calling(self, index: int, callee: Any) -> None:
        site, token = self._sites[index], callees.token_of(callee)
        if (token is None or token is not site.last) and len(site.callees) < _MOST_CALLEES:
            site.last = token
            described = callees.described(callee, site.arguments, self._namer)
            if described not in site.callees:
                site.callees.append(described)
                self._note("sites", site.file, [site.number, described])

    def _importing(self, packages: Tuple[str, ...]) -> None:
        """Records the user's first import of packages that the parent process had loaded.

        Python does not call `find_spec` for a package that is already loaded.
        """
        for package in self._preloaded.intersection(packages):
            self._preloaded.remove(package)
            self._note_import(package)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        """Records which of the user's lines is importing a package. Never finds a module.

        Python may search for a package several times, and the last search is the one that loads it.
        So a later note replaces an earlier one.
        """
        if "." not in name:
            self._note_import(name)

    def _note_import(self, package: str) -> None:
        frame: Optional[types.FrameType] = sys._getframe()
        while frame:
            file = users_file(frame.f_code.co_filename, self._home)
            if file:
                self._note("imports", package, {"file": file, "line": frame.f_lineno})
                return
            frame = frame.f_back

    def _rewrite(self, tree: ast.Module, path: str, file: str) -> None:
        found = sites.watch(tree, len(self._sites))
        self._sites += [_Site(file, number, each) for number, each in enumerate(found)]
        self._note("files", file, len(found))

    def _note(self, kind: str, name: str, value: Any) -> None:
        descriptor = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            os.write(descriptor, json.dumps([kind, name, value]).encode() + b"\n")
        finally:
            os.close(descriptor)
