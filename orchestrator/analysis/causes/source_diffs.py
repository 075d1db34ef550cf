"""A function's source in the two versions, as a unified diff with its files' line numbers."""

import difflib
from collections.abc import Iterator

from orchestrator.analysis.causes.functions import Function
from orchestrator.analysis.causes.pairing import Node

_CONTEXT = 3
_MOST_LINES = 120  # for one function

Lines = list[tuple[int, str]]


def diff_sources(nodes: list[Node]) -> str | None:
    """None if nothing changed, or if the source was not stored."""
    diffs = [_diff(node) for node in dict.fromkeys(nodes)]
    return "".join(diffs) or None


def _diff(node: Node) -> str:
    if node.edited is False or any(side and not side.source for side in (node.old, node.new)):
        return ""
    # A function that ran on one side only may exist on both, so it is shown as run, not as added.
    header = [
        f"{mark} {prefix}/{side.path}" if side else f"{mark} (not called)"
        for mark, prefix, side in (("---", "a", node.old), ("+++", "b", node.new))
    ]
    lines = list(_hunks(_numbered(node.old), _numbered(node.new), node.function.title))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"@@ {len(lines) - _MOST_LINES} more lines @@"]
    return "\n".join(header + lines) + "\n" if lines else ""


def _numbered(function: Function | None) -> Lines:
    return [
        (first + offset, line)
        for first, text in (function.parts if function else ())
        for offset, line in enumerate(text.removesuffix("\n").split("\n"))
    ]


def _hunks(old: Lines, new: Lines, title: str) -> Iterator[str]:
    # Indentation is ignored, since a move between projects or classes often changes it.
    old_text, new_text = ([line.strip() for _, line in side] for side in (old, new))
    matcher = difflib.SequenceMatcher(None, old_text, new_text, autojunk=False)
    for group in matcher.get_grouped_opcodes(_CONTEXT):
        before, after = old[group[0][1] : group[-1][2]], new[group[0][3] : group[-1][4]]
        yield f"@@ -{_span(before)} +{_span(after)} @@ {title}"
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                yield from (f"-{line}" for _, line in old[old_start:old_end])
            mark = " " if tag == "equal" else "+"
            yield from (mark + line for _, line in new[new_start:new_end])


def _span(lines: Lines) -> str:
    return f"{lines[0][0] if lines else 0},{len(lines)}"
