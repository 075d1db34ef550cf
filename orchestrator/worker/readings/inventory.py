"""What a workload really imported and read."""

import contextlib
import os
import sys
from typing import Any, Dict, Iterable, List, Sequence, Set, Tuple

from .. import origins
from ..protocol import Inventory
from . import files_read

_SYSTEM = ("/lib", "/usr/lib")


def take(roots: Sequence[str]) -> Inventory:
    """Returns the versions of the imported libraries, and the user's files that were used."""
    inventory = of_modules(list(sys.modules.items()), roots, _mapped_libraries())
    inventory["files_read"] = files_read.so_far()
    return inventory


def of_modules(
    modules: Iterable[Tuple[str, Any]], roots: Sequence[str], native: Iterable[str] = ()
) -> Inventory:
    """Returns the inventory of a process that has these named modules and native libraries."""
    versions: Dict[str, str] = {}
    local_files: List[str] = []
    loaded = set(native)
    for name, module in modules:
        # Attribute access would wake lazy modules, so read their dictionaries.
        try:
            attributes = object.__getattribute__(module, "__dict__")
        except AttributeError:
            continue
        path = attributes.get("__file__")
        if not isinstance(path, str) or name.partition(".")[0] == __name__.partition(".")[0]:
            continue
        origin = origins.origin_of(path, roots)
        if origin == origins.LIBRARY:
            versions.setdefault(name.partition(".")[0], "")
            if "." not in name and isinstance(attributes.get("__version__"), str):
                versions[name] = attributes["__version__"]
        elif origin in (origins.USER, None):
            loaded.add(os.path.realpath(path))
            if origin and path.endswith(".py"):
                local_files.append(path)
    own = (os.path.join(os.path.realpath(sys.base_prefix), ""), *_SYSTEM)
    outside = (p for p in loaded if not (origins.origin_of(p, roots) or p.startswith(own)))
    return Inventory(
        imported=versions, local_files=local_files, outside=sorted(outside), files_read=[]
    )


def _mapped_libraries() -> Set[str]:
    """Returns the native libraries that this process has loaded, where the system lists them."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = (line.rstrip("\n").split(None, 5) for line in maps if " r-xp " in line)
        return {row[5] for row in rows if row[5:] and row[5].startswith("/")}
    return set()
