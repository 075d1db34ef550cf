"""Writes a stored profile in the formats of other tools. Times include cProfile's overhead."""

import marshal
from collections import defaultdict
from pathlib import Path

from orchestrator.model.profile import Profile

Key = tuple[str, int, str]  # file, line, name
Row = list[int]  # calls, outermost calls, own and total nanoseconds


def write_pstats(profile: Profile, path: Path) -> None:
    """Writes the profile in the format of `pstats` and snakeviz."""
    tallies, edges = _merged(profile)
    callers: dict[Key, dict[Key, tuple[int, int, float, float]]] = defaultdict(dict)
    for (caller, callee), (calls, outermost, own, total) in edges.items():
        callers[callee][caller] = (calls, outermost, own / 1e9, total / 1e9)
    # pstats has the two counts the other way round for functions than for their callers.
    stats = {
        key: (outermost, calls, own / 1e9, total / 1e9, callers[key])
        for key, (calls, outermost, own, total) in tallies.items()
    }
    # Version 2 writes no back-references, so equal profiles give equal bytes.
    path.write_bytes(marshal.dumps(stats, 2))


def write_callgrind(profile: Profile, path: Path) -> None:
    """Writes the profile in the format of KCachegrind and `callgrind_annotate`."""
    tallies, edges = _merged(profile)
    callees = defaultdict(list)
    for (caller, callee), row in edges.items():
        callees[caller].append((callee, row))
    files: dict[str, int] = {}
    names: dict[str, int] = {}
    lines = ["# callgrind format", "version: 1", "creator: verdiff", "positions: line"]
    lines += ["event: ns : Nanoseconds", "events: ns"]
    lines += [f"summary: {sum(row[2] for row in tallies.values())}"]
    for key, (_, _, own, _) in tallies.items():
        lines += ["", f"fl={_compress(key[0], files)}", f"fn={_compress(_name(key), names)}"]
        lines.append(f"{key[1]} {own}")
        for callee, (calls, _, _, total) in callees[key]:
            lines += [
                f"cfl={_compress(callee[0], files)}",
                f"cfn={_compress(_name(callee), names)}",
            ]
            lines += [f"calls={calls} {callee[1]}", f"{key[1]} {total}"]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="replace", newline="\n")


def _name(key: Key) -> str:
    """Returns a function's name with its line number added.

    The line is needed because Callgrind identifies a function by file and name alone.
    """
    return f"{key[2]}:{key[1]}" if key[1] else key[2]


def _compress(text: str, numbers: dict[str, int]) -> str:
    if text in numbers:
        return f"({numbers[text]})"
    numbers[text] = len(numbers) + 1
    return f"({numbers[text]}) {' '.join(text.splitlines())}"


def _keys(profile: Profile) -> list[Key]:
    keys = []
    for file_index, line, name, _ in profile.functions:
        file = profile.files[file_index]
        if file.origin == "native":
            keys.append(("~", 0, f"<{file.path}.{name}>"))  # how pstats spells a C function
        else:
            keys.append((file.path or "~", line, name))
    return keys


def _merged(profile: Profile) -> tuple[dict[Key, Row], dict[tuple[Key, Key], Row]]:
    """Returns a profile's counts and times, summed over all its statements and threads.

    The first mapping is by function, and the second by (caller, callee). A common root is added if
    there is not exactly one, because snakeviz draws a single tree.
    """
    keys = _keys(profile)
    tallies: dict[Key, Row] = defaultdict(lambda: [0, 0, 0, 0])
    edges: dict[tuple[Key, Key], Row] = defaultdict(lambda: [0, 0, 0, 0])
    for section in profile.sections:
        for function, *row in section.tallies:
            _add(tallies[keys[function]], row)
        for caller, callee, *row in section.edges:
            _add(edges[keys[caller], keys[callee]], row)
    called = {callee for _, callee in edges}
    roots = {key: row for key, row in tallies.items() if key not in called}
    if len(roots) != 1:
        everything = ("~", 0, "<all>")
        tallies[everything] = [1, 1, 0, sum(row[3] for row in roots.values())]
        edges.update({(everything, key): row for key, row in roots.items()})
    return tallies, edges


def _add(sums: Row, row: Row) -> None:
    sums[:] = [a + b for a, b in zip(sums, row, strict=True)]
