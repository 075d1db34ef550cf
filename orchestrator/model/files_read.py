"""The list of the user's files that a workload read, in which many files are one entry.

An entry is a file's path, a folder's path with a `/` at its end, or a pattern such as `*.png`.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

_MOST_NAMED = 8  # files of one folder at the top, or loose files of one suffix
_TOP_FOLDER = re.compile(r"(?:\.\./)*(?!\.\./)[^/]+/")


def folded(entries: Iterable[str]) -> list[str]:
    """Returns the entries, with the many of one folder replaced by the folder that holds them all.

    Many files that lie in no folder are replaced by a pattern for their suffix. The result can be
    folded again with further entries.
    """
    groups: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        top, (folder, name) = _TOP_FOLDER.match(entry), posixpath.split(entry)
        pattern = posixpath.join(folder, f"*{posixpath.splitext(name)[1]}")
        groups[top[0] if top else pattern].add(entry)
    result: list[str] = []
    for key, group in groups.items():
        if not key.endswith("/"):
            result += [key] if key in group or len(group) > _MOST_NAMED else group
            continue
        folders = {entry for entry in group if entry.endswith("/")}
        rest = [e for e in group if not any(e != f and e.startswith(f) for f in folders)]
        if len(rest) > _MOST_NAMED:
            rest = [posixpath.commonpath([posixpath.dirname(entry) for entry in rest]) + "/"]
        result += rest
    return sorted(result)
