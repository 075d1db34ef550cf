"""Draws a differential flame graph.

A frame's width is its time on the slower side. Its colour and label show how that time changed.
"""

import heapq
from dataclasses import dataclass

from markupsafe import Markup, escape

from orchestrator.analysis.causes.findings import FlameNode
from orchestrator.report.charts.scales import drawable
from orchestrator.report.formatting import format_seconds

_ROW_PIXELS = 20
_LEAST_DRAWN_PERCENT = 0.2  # of the graph's width
_LEAST_LABELLED_PERCENT = 3  # flame.js has the same figure
_LONGEST_TITLES = 1500  # characters; room for some fifty methods of one name in one file
_PRESENCE = {"both": "", "new": " new", "vanished": " gone"}
_SHADE_SHARES = (0.1, 0.3, 0.6)  # of a frame's time that changed, for each deeper shade


@dataclass(frozen=True)
class _Frame:
    node: FlameNode
    depth: int
    left: float
    width: float


def drawn_from_baseline(root: FlameNode) -> bool:
    """Returns whether the widths of a flame graph's frames show the baseline's times.

    They do after a speed-up, because the call paths worth seeing then exist only in the baseline.
    """
    return root.baseline > root.seconds


def flame_graph(root: FlameNode, most_frames: int) -> Markup:
    frames = _lay_out(root, most_frames)
    height = (max(frame.depth for frame in frames) + 1) * _ROW_PIXELS
    return Markup(
        f'<svg class="flame" width="100%" height="{height}" role="group" '
        f'aria-label="Differential flame graph">{"".join(map(_draw, frames))}</svg>'
    )


def _lay_out(root: FlameNode, most_frames: int) -> list[_Frame]:
    """Returns the widest frames, each caller before its callees."""
    from_baseline = drawn_from_baseline(root)

    def weight(node: FlameNode) -> float:
        seconds = node.baseline if from_baseline else node.seconds
        return max(seconds, 0.0) if drawable(seconds) else 0.0

    frames: list[_Frame] = []
    waiting = [(-100.0, 0, 0.0, _Frame(root, 0, 0.0, 100.0))]
    while waiting and len(frames) < most_frames:
        frame = heapq.heappop(waiting)[-1]
        frames.append(frame)
        children = sorted(frame.node.children, key=weight, reverse=True)
        whole = max(weight(frame.node), sum(map(weight, children))) or 1.0
        left = frame.left
        for child in children:
            width = frame.width * weight(child) / whole
            if width >= _LEAST_DRAWN_PERCENT:
                below = _Frame(child, frame.depth + 1, left, width)
                heapq.heappush(waiting, (-width, below.depth, left, below))
            left += width
    return sorted(frames, key=lambda frame: (frame.left, frame.depth))


def _draw(frame: _Frame) -> str:
    node = frame.node
    change = node.seconds - node.baseline
    larger = max(node.seconds, node.baseline)
    shade = sum(abs(change) > step * larger for step in _SHADE_SHARES) if larger > 0 else 0
    tone = f"{'up' if change > 0 else 'down'}{shade}" if shade else "flat"
    note = format_seconds(change, signed=True) + _PRESENCE[node.presence]
    times = f"{format_seconds(node.baseline)} → {format_seconds(node.seconds)}"
    name = node.name[:300]  # "Tensor.__hash__ (ops.py:819)"
    titles = f"\n{' or '.join(node.titles)[:_LONGEST_TITLES]}" if node.titles else ""
    if frame.width < _LEAST_LABELLED_PERCENT:
        tone += " narrow"
    return (
        f'<svg class="{tone}" x="{frame.left:.2f}%" y="{frame.depth * _ROW_PIXELS}" '
        f'width="{frame.width:.2f}%" height="{_ROW_PIXELS - 1}">'
        f"<title>{escape(name + titles)}\n{times}</title>"
        '<rect width="100%" height="100%" fill="#ccc"/>'
        f'<text x="4" y="14">{escape(name.partition(" (")[0])} {note}</text></svg>'
    )
