"""What a workload really imported."""

import sys
from typing import Dict, List, Sequence

from .. import origins
from ..protocol import Inventory


def take(roots: Sequence[str]) -> Inventory:
    """Returns the versions of the imported libraries, and the user's files that were imported."""
    versions: Dict[str, str] = {}
    local_files: List[str] = []
    for name, module in list(sys.modules.items()):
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
        elif origin == origins.USER and path.endswith(".py"):
            local_files.append(path)
    return {"imported": versions, "local_files": local_files}
