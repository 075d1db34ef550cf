"""Makes Python load the patched copy of each of the user's modules that a fix changes.

The patched copies are in the side's own source tree. The arguments map each file's name in that
tree to the path of the original. Without this, a program that puts its current folder or an
absolute path on `sys.path` would import the originals.
"""

import os
from importlib.machinery import SourceFileLoader
from typing import Any, Dict, Optional, Sequence


def apply(arguments: Dict[str, str], roots: Sequence[str]) -> None:
    loader: Any = SourceFileLoader
    get_data, path_stats = loader.get_data, loader.path_stats
    names = {os.path.basename(name) for name in arguments}

    def patched(path: str) -> Optional[str]:
        if os.path.basename(path) in names:
            for name, original in arguments.items():
                # A scratch copy of the user's folder ends in that folder's own path.
                if os.path.realpath(path).endswith(original):
                    return os.path.join(roots[-1], name)
        return None

    def without_bytecode(each: Any, path: str) -> Any:
        if patched(path):
            raise OSError  # the loader then neither reads nor writes bytecode
        return path_stats(each, path)

    loader.get_data = lambda each, path: get_data(each, patched(path) or path)
    loader.path_stats = without_bytecode
