"""Finds which globals keep a program's new objects alive, and measures what letting go frees.

It works in a fork, since a library may not survive losing its objects.
"""

import contextlib
import ctypes
import gc
import json
import os
import signal
import sys
from collections import Counter, defaultdict, deque
from types import ModuleType
from typing import Any, Dict, List, Optional, Set, Tuple

from ..readings import gauges

_MOST_HOLDERS = 3
_LONGEST_SECONDS = 15
_MOST_DESCRIPTORS = 4096

Global = Tuple[str, str]  # a module and a name in it


def find_holders() -> List[Dict[str, Any]]:
    """Returns the globals that hold the most objects made since `gc.freeze`, as `Holder` records.

    Each is let go of in turn, so its megabytes are those that it frees after the earlier ones.
    """
    if not hasattr(gc, "freeze") or gauges.resident_mb() is None:
        return []
    source, sink = os.pipe()
    pid = os.fork()
    if not pid:
        try:
            # What is freed must not flush or close anything of the program's.
            os.dup2(sink, 0)
            os.closerange(1, _MOST_DESCRIPTORS)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_LONGEST_SECONDS)
            _report_holders()
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
    os.close(sink)
    with open(source, "rb") as lines:
        found = [json.loads(line) for line in lines if line.endswith(b"\n")]
    with contextlib.suppress(ChildProcessError):  # the program may reap its children itself
        os.waitpid(pid, 0)
    return found


def _report_holders() -> None:
    gc.collect()
    new = set(map(id, gc.get_objects()))
    counts, containers = _survey(new)
    level = _level()
    for (module, name), objects in counts.most_common(_MOST_HOLDERS):
        for container in containers[module, name]:
            with contextlib.suppress(Exception):
                _let_go(container, new)
        if id(vars(sys.modules[module]).get(name)) in new:
            vars(sys.modules[module])[name] = None
        before, level = level, _level()
        holder = {"name": f"{module}.{name}", "objects": objects, "mb": round(before - level, 3)}
        os.write(0, json.dumps(holder).encode() + b"\n")


def _survey(new: Set[int]) -> Tuple["Counter[Global]", Dict[Global, List[Any]]]:
    """Gives each object to the global from which it is reached in the fewest steps.

    It returns how many `new` objects each global has, and its older objects that refer to them.
    """
    modules = {n: vars(m) for n, m in list(sys.modules.items()) if isinstance(m, ModuleType)}
    seen = {id(sys.modules), *map(id, modules.values()), *map(id, sys.modules.values())}
    waiting: "deque[Tuple[Any, Global]]" = deque()
    for module, space in modules.items():
        for name, value in list(space.items()) if module.partition(".")[0] != "worker" else ():
            if id(value) not in seen and not isinstance(value, ModuleType):
                seen.add(id(value))
                waiting.append((value, (module, name)))
    counts: "Counter[Global]" = Counter()
    containers: Dict[Global, List[Any]] = defaultdict(list)
    while waiting:
        value, owner = waiting.popleft()
        inner = [each for each in gc.get_referents(value) if gc.is_tracked(each)]
        if id(value) in new:
            counts[owner] += 1
        elif any(id(each) in new for each in inner):
            containers[owner].append(value)
        for each in inner:
            if id(each) not in seen:
                seen.add(id(each))
                waiting.append((each, owner))
    return counts, containers


def _let_go(container: Any, new: Set[int]) -> None:
    if isinstance(container, (list, set, deque)):
        container.clear()
    elif hasattr(container, "cache_clear"):
        container.cache_clear()
    else:
        items = container if isinstance(container, dict) else vars(container)
        for key in [k for k, value in items.items() if id(k) in new or id(value) in new]:
            del items[key]


def _level() -> float:
    gc.collect()
    trim: Optional[Any] = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim:
        trim(0)
    return gauges.resident_mb() or 0.0
