"""Records what reaches one line of the user's, as scenes from which a reproducer can be written.

A scene is one operation of that line, or a statement or a call around it, with the steps that make
its values. The result is a `model.scenes.Scenes`.
"""

import ast
import builtins
import json
import os
import re
import sys
import traceback
import types
from functools import partial
from typing import Any, Callable, Dict, List, Optional, Set

from ...clocks import monotonic
from ...origins import USER
from ...protocol import ProbeSetup
from .. import Probe
from ..hook import Hook
from ..user_modules import rewrite_on_import
from . import sites, vocabulary
from .history import Event, History
from .kinds import DATA, MADE, Kinds
from .recipe import Recipe, Sources, TooLargeError
from .sites import Site

_MOST_FRAMES = 6
_PASSES_KEPT = 2  # the second shows what is made anew for each
_PICKLED = "type('', (), {'__call__': lambda _, n, value: value, '__getitem__': lambda _, k: k})()"


def create(options: ProbeSetup) -> Probe:
    return _ScenesProbe(options)


class _KeyHook(Hook):
    def __getitem__(self, key: Any) -> Any:
        return key

    def __reduce__(self) -> Any:
        return eval, (_PICKLED, {})


class _ScenesProbe(Probe):
    def __init__(self, options: ProbeSetup) -> None:
        self._line = options["focus_lines"][0]
        self._file, self._path = options.get("focus_file"), options["path"]
        self._kinds = Kinds(options["roots"], options["path"])
        self._history, self._sources = History(self._kinds), Sources()
        self._slots: List[sites.Slot] = []
        self._focus: Optional[sites.Statement] = None
        self._latest: Dict[Site, Event] = {}
        self._operations: Dict[Site, Dict[str, Any]] = {}
        self._recipes: Dict[Site, Recipe] = {}
        self._around: List[Dict[str, Any]] = []
        self._counted: List[Any] = []  # scenes, each with the site that counts its passes
        self._library_work: Dict[Site, bool] = {}  # whether it first ran within the statement
        self._is_within = False
        self._problems: List[str] = []
        self._environ = dict(os.environ)
        self._variables: Dict[str, str] = {}  # that the program set
        self._spelled: Set[str] = set()  # by its source; libraries set variables too
        self._is_busy = False
        setattr(builtins, sites.HOOK, _KeyHook(self._notice))
        rewrite_on_import(options["roots"], self._rewrite)
        # Otherwise pytest compiles the tests itself, or loads them from its own bytecode.
        os.environ["PYTEST_ADDOPTS"] = os.environ.get("PYTEST_ADDOPTS", "") + " --assert=plain"

    def rewrite(self, tree: ast.Module, path: str) -> None:
        self._rewrite(tree, path, "")

    def _rewrite(self, tree: ast.Module, path: str, file: str) -> None:
        # A run may store a file under a longer name than it has in its project, or a shorter one.
        wanted, own = os.path.join("/", self._file or self._path), file or os.path.basename(path)
        is_focused = path.endswith(wanted) or bool(self._file and wanted.endswith(f"/{own}"))
        first = len(self._slots)
        self._spelled.update(re.findall(r"'([A-Z_\d]+)'", ast.dump(tree)))
        sites.Rewriter(path, self._slots, self._line if is_focused else None).rewrite(tree)
        for site, _ in self._slots[first:]:
            if site.kind == "start":
                self._focus = site.statement

    def _notice(self, slot: int, value: Any) -> None:
        if self._is_busy:
            return
        site, position = self._slots[slot]
        if position != sites.RESULT:
            site.operands[position] = value
            if position + 1 == len(site.operands):
                if site.kind == "call":
                    self._history.before_call(site)
                site.began = monotonic()
            return
        seconds = monotonic() - site.began if site.began else 0.0
        operands, site.operands, site.began = site.operands, [None] * len(site.operands), None
        site.passes += 1
        site.seconds += seconds
        if site.kind in ("start", "end"):
            self._is_within = site.kind == "start"
        elif site.passes == 1:
            self._note_library_work(
                site, value if site.kind == "class" else next(iter(operands), None)
            )
        if site.statement is self._focus and site.passes <= _PASSES_KEPT:
            self._look(site, operands, value, seconds)
        if site.kind not in ("start", "end"):
            self._history.note(site, operands, value, seconds)

    def _note_library_work(self, site: Site, callee: Any) -> None:
        if site.kind in ("call", "class") and self._history.is_librarys(callee):
            self._library_work[site] = self._is_within

    def _look(self, site: Site, operands: List[Any], result: Any, seconds: float) -> None:
        if site.kind == "start" and site.passes == 1:
            changed = (item for item in os.environ.items() if self._environ.get(item[0]) != item[1])
            self._variables = {name: value for name, value in changed if name in self._spelled}
            self._look_around(site)
        elif self._is_librarys(site, operands, result):
            event = self._history.event(site, operands, result, seconds)
            earlier, self._latest[site] = self._latest.get(site), event
            recipe = self._recipe(earlier.order if earlier else float("inf"), event.order)
            recipe.may_consume = True
            scene = self._safely(lambda: recipe.of_operation(event, earlier))
            if scene:
                self._operations[site], self._recipes[site] = scene, recipe

    def _is_librarys(self, site: Site, operands: List[Any], result: Any) -> bool:
        if site.is_in_lambda or not operands or site.kind == "class":
            return False
        if site.kind == "call":
            callee = operands[0]
            is_on_object = any(self._kinds.of(each) in (MADE, DATA) for each in operands[1:])
            is_built_in = isinstance(callee, (type, types.BuiltinFunctionType))
            return self._history.is_librarys(callee) or (is_built_in and is_on_object)
        if site.kind == "attribute" and (callable(result) or isinstance(result, types.ModuleType)):
            return False
        return any(self._history.is_librarys(type(each)) for each in operands)

    def _look_around(self, start: Site) -> None:
        """Makes a scene of the line's statement, and of each block and call that it runs within."""
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        own = [f for f in stack if self._kinds.origin_of_file(f.f_code.co_filename) == USER]
        for depth, frame in enumerate(own[:_MOST_FRAMES]):
            self._safely(partial(self._look_at_frame, frame, None if depth else start))

    def _look_at_frame(self, frame: types.FrameType, start: Optional[Site]) -> None:
        path, line = frame.f_code.co_filename, frame.f_lineno
        source, scope = self._sources[path], {**frame.f_globals, **frame.f_locals}
        statement = source.statement(line)
        if not statement:
            return
        here = (s for s, _ in self._slots if s.statement.path == path and line in s.statement.lines)
        calls = [site for site in here if site.kind == "call" and site.began]
        if start:
            self._keep(self._recipe().of_statement(path, statement, scope), start)
        elif calls:
            call = max(calls, key=lambda site: site.began or 0.0)
            event = self._history.event(call, call.operands, None, 0.0)
            self._keep(self._recipe().of_operation(event, None), call)
        for block in source.blocks_around(statement):
            self._keep(self._recipe().of_statement(path, block, scope), None)

    def _keep(self, scene: Dict[str, Any], counter: Optional[Site]) -> None:
        self._around.append(scene)
        self._counted.append((scene, counter))

    def _recipe(self, since: float = float("inf"), until: int = 0) -> Recipe:
        return Recipe(self._history, self._sources, since, until or self._history.order + 1)

    def _safely(self, look: Callable[[], Any]) -> Any:
        """Returns what `look` does, or None if it fails. Meanwhile the hook sees nothing."""
        was_busy, self._is_busy = self._is_busy, True
        try:
            return look()
        except (TooLargeError, RecursionError):
            self._problems.append("too many objects lead to it")
        except Exception as error:
            self._problems.append(f"looking at its values raised {type(error).__name__}")
        finally:
            self._is_busy = was_busy
        return None

    def result(self, calls: int) -> Any:
        for site in {site for site, _ in self._slots if site.began}:  # the program was cut there
            seconds = monotonic() - (site.began or 0.0)
            site.passes, site.seconds = site.passes + 1, site.seconds + seconds
            self._note_library_work(site, site.operands[0])
            if site.statement is self._focus and site not in self._operations:
                self._look(site, site.operands, None, seconds)
        self._is_busy = True
        for scene, site in [*self._counted, *((s, site) for site, s in self._operations.items())]:
            scene.update(passes=site.passes if site else 1, seconds=site.seconds if site else 0.0)
        for site, recipe in self._recipes.items():
            self._safely(partial(recipe.add_later_routine, self._operations[site]))
        found = {"operations": list(self._operations.values()), "around": self._around}
        texts = {path: each.text for path, each in self._sources.items()}
        words = set(vocabulary.WORD.findall(json.dumps(found) + " ".join(texts.values())))
        # The statement may only call or import the user's own code, which then has the slow part.
        work = [site for site, within in self._library_work.items() if within or not self._around]
        slowest = max(work, key=lambda site: site.seconds, default=None)
        other = slowest.statement if slowest and slowest.statement is not self._focus else None
        return dict(
            found,
            slowest=other and [other.path, other.lines.start],
            sources=texts,
            submodules=self._history.submodules,
            variables=self._variables,
            problems=self._problems,
            library_words=sorted(vocabulary.library_words(words, self._kinds)),
        )
