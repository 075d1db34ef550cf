"""Provides the `__main__` module for a process that a notebook starts by spawn or forkserver.

Such a process would normally run the main file again. A notebook's file is JSON, and has no `if
__name__ == "__main__"` guard. So the process gets a module that defines each name from the
notebook's cells when that name is first unpickled.

This file is sent to the process as text, so it imports nothing from the worker.
"""

import linecache
import marshal
import os
import signal
import sys
import types
from typing import Any, Dict, Set

Notebook = Dict[str, Any]  # made by runners/notebook.py


def install(notebook: Notebook) -> None:
    """Makes the processes that this one spawns get the notebook's `__main__`."""
    from multiprocessing import spawn  # it remembers the `__main__` and folder of its import

    prepare = spawn.get_preparation_data

    def preparation_data(name: str) -> Dict[str, Any]:
        data = dict(prepare(name), notebook=_Start(notebook))
        data.pop("init_main_from_path", None)
        return data

    spawn.get_preparation_data = preparation_data


class _Start:
    """Calls `start` in the process that unpickles it."""

    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook

    def __reduce__(self) -> Any:
        namespace = {"__name__": "_verdiff_spawned_main", "notebook": self._notebook}
        return exec, (self._notebook["program"] + "\nstart(notebook)", namespace)


def start(notebook: Notebook) -> None:
    done: Set[int] = set()

    def define(name: str) -> None:
        wanted = ["*", name]  # a star import may bind any name
        needed: Set[int] = set()
        for each in wanted:
            numbers = notebook["names"].get(each, [])
            if numbers is None:
                _give_up(notebook, each)
            for number in set(numbers) - needed - done:
                needed.add(number)
                wanted += notebook["statements"][number][1]
        done.update(needed)
        for number in sorted(needed):
            exec(marshal.loads(notebook["statements"][number][0]), vars(main))

    class Main(types.ModuleType):
        def __getattr__(self, name: str) -> Any:
            if name in notebook["names"]:
                try:
                    define(name)
                except Exception:
                    sys.excepthook(*sys.exc_info())
                    _give_up(notebook, name)
            return super().__getattribute__(name)

    main = Main("__main__")
    path, source = notebook["path"], notebook["source"]
    linecache.cache[path] = (len(source), None, source.splitlines(True), path)
    sys.modules["_verdiff_launch"] = sys.modules["__main__"]
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    install(notebook)


def _give_up(notebook: Notebook, name: str) -> None:
    """Tells the notebook's main process that this spawned process cannot define `name`.

    The main process then reports a failure and exits. This function never returns: it waits until
    this process is killed in the clean-up.
    """
    own = f"{notebook['complaint']}-{os.getpid()}"
    with open(own, "w", encoding="utf-8") as file:
        file.write(name)
    os.replace(own, notebook["complaint"])
    os.kill(notebook["pid"], signal.SIGUSR1)
    while True:
        signal.pause()
