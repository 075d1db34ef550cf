"""What a workload really imported."""

import os
import sys
from typing import Dict, List, Sequence

from .channel import Message


def take(roots: Sequence[str]) -> Message:
    """Library versions by top-level module, and the files that came from the user's folders."""
    versions: Dict[str, str] = {}
    local_files: List[str] = []
    prefixes = tuple(os.path.join(root, "") for root in roots)
    # The worker, or a whole Python, may lie inside the user's folder.
    not_theirs = (os.path.dirname(os.path.abspath(__file__)), os.path.dirname(os.__file__))
    for name, module in list(sys.modules.items()):
        # Attribute access would wake lazy modules, so read their dictionaries.
        try:
            attributes = object.__getattribute__(module, "__dict__")
        except AttributeError:
            continue
        path = attributes.get("__file__")
        if not isinstance(path, str) or name.partition(".")[0] == __name__.partition(".")[0]:
            continue
        if "site-packages" in path or "dist-packages" in path:
            versions.setdefault(name.partition(".")[0], "")
            if "." not in name and isinstance(attributes.get("__version__"), str):
                versions[name] = attributes["__version__"]
        elif path.startswith(prefixes) and path.endswith(".py") and not path.startswith(not_theirs):
            local_files.append(path)
    return {"imported": versions, "local_files": local_files}
