"""Renders `report.html`, a single file that loads nothing from the network."""

import base64
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from orchestrator.advice.finding import Finding
from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.files import file_name
from orchestrator.model.run import Manifest, Run
from orchestrator.phrases import printable
from orchestrator.report import line_listing, listing, overview
from orchestrator.report.charts import flame, forest, plots
from orchestrator.report.charts.steps import steps_plot
from orchestrator.report.templating import shared_context, template_environment

_STATIC = Path(__file__).parent / "static"
_STYLES = ("theme.css", "page.css", "charts.css", "code.css", "media.css")
_SCRIPTS = ("state.js", "table.js", "flame.js", "baseline.js", "links.js")

LARGE_RUN = 200  # comparisons; past it, unchanged cases get a row and no section
# Characters of all sections together, which keep a page under 3 MB, and a large run's under 20.
_ROOM, _LARGE_ROOM = 2_300_000, 12_000_000
_BRIEF_SECTION = 9_500  # characters, about
_ROW = 1_500  # characters, about, for a comparison in the table and among the versions
_OTHER_ROOM = 60_000  # characters of sections that are kept for each other baseline
_FLAME_FRAMES = 2500  # in the whole page, shared among the flame graphs
_FEWEST_FRAMES, _MOST_FRAMES = 50, 300
_MOST_SWEEPS = 120
_OPEN_SECTIONS = 3


@dataclass(frozen=True)
class _Sections:
    html: list[Markup]
    unchanged_left_out: int
    changed_left_out: int
    anchors: set[str]


def render_page(
    run: Run, findings: Findings, advice: list[Finding], others: Sequence[tuple[Run, Findings]] = ()
) -> str:
    """Returns the page. `others` are the run and its findings under each baseline to switch to.

    Those get a few sections each, and share whatever room the page's own baseline leaves.
    """
    room = _LARGE_ROOM if len(findings.comparisons) > LARGE_RUN else _ROOM
    room -= sum(_OTHER_ROOM + _ROW * len(found.comparisons) for _, found in others)
    offered = {view.manifest.baseline.name for view, _ in [(run, findings), *others]}
    baselines = [each.name for each in run.manifest.environments if each.name in offered]
    sections = _sections(run, findings, room)
    spare = max(0, room - sum(map(len, sections.html))) // max(1, len(others))
    template = _TEMPLATES.get_template("other_baseline.html.j2")
    views = [
        template.render(
            _context(*view, advice, _sections(*view, _OTHER_ROOM + spare, only_detailed=True)),
            baselines=baselines,
        )
        for view in others
    ]
    script = _inline(_SCRIPTS)
    return printable(
        _TEMPLATES.get_template("page.html.j2").render(
            _context(run, findings, advice, sections),
            baselines=baselines,
            other_views=map(Markup, views),
            style=Markup(_inline(_STYLES)),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _context(
    run: Run, findings: Findings, advice: list[Finding], sections: _Sections
) -> dict[str, object]:
    """Returns all that the templates show under one baseline."""
    sweeps = forest.sweep_levels(run.manifest, findings)
    return shared_context(run, findings, advice) | {
        "tally": Counter(conclusion_of(comparison).word for comparison in findings.of_cases),
        "ratios": forest.Forest(conclusion_of(each).time for each in findings.comparisons),
        "sweeps": list(sweeps.items())[:_MOST_SWEEPS],
        "sweep_count": len(sweeps),
        "sections": sections,
    }


def _anchor(comparison: Comparison, manifest: Manifest) -> str:
    """Returns the HTML id of a comparison's section.

    It is made only from the names of the case and the sides, so that links still work after the
    report is rendered again.
    """
    against = f"--{manifest.baseline.name}" if manifest.has_other_baseline else ""
    return file_name(f"{comparison.case.name}--{comparison.env}{against}")


def _sections(run: Run, findings: Findings, room: int, only_detailed: bool = False) -> _Sections:
    """Renders a section for each comparison, worst first, until `room` characters are used."""
    comparisons = findings.comparisons
    notable = [comparison for comparison in comparisons if overview.is_notable(comparison)]
    unchanged = [comparison for comparison in comparisons if not overview.is_notable(comparison)]
    large = len(comparisons) > LARGE_RUN
    few = len(comparisons) <= _OPEN_SECTIONS
    flames = sum(1 for c in notable if c.explanation and c.explanation.flame)
    frames = min(max(_FLAME_FRAMES // max(flames, 1), _FEWEST_FRAMES), _MOST_FRAMES)
    template = _TEMPLATES.get_template("case.html.j2")
    html: list[Markup] = []
    anchors, size = set(), 0
    shown = notable if large else notable + unchanged
    for index, comparison in enumerate(shown):
        if size > room or (only_detailed and comparison.time.rounds and not comparison.series):
            break
        reserved = min((len(shown) - index) * _BRIEF_SECTION, room * 3 // 4)
        in_full = few or (index < len(notable) and size + reserved < room)
        section = template.render(
            c=comparison,
            manifest=run.manifest,
            baseline=run.manifest.baseline.name,
            opened=in_full and index < _OPEN_SECTIONS,
            in_full=in_full,
            frames=_MOST_FRAMES if index < _OPEN_SECTIONS else frames,
        )
        html.append(Markup(section))
        anchors.add(_anchor(comparison, run.manifest))
        size += len(section)
    unchanged_left_out = min(len(unchanged), len(comparisons) - len(html))
    changed_left_out = max(len(notable) - len(html), findings.details_left_out - len(unchanged), 0)
    return _Sections(html, unchanged_left_out, changed_left_out, anchors)


def _pins(lock: str) -> str:
    """Returns a lock file's text without its hashes, which would be most of the page's size."""
    lines = (line.partition("--hash")[0].strip(" \\") for line in lock.split("\n"))
    return "\n".join(line for line in lines if line)


def _inline(names: tuple[str, ...]) -> str:
    return "\n".join((_STATIC / name).read_text(encoding="utf-8") for name in names)


_TEMPLATES = template_environment(autoescape=True)
_TEMPLATES.filters |= {
    "anchor": _anchor,
    "pins": _pins,
    "steps_plot": steps_plot,
    "other_findings": overview.other_findings,
    "with_code": listing.with_code,
}
_TEMPLATES.globals |= {
    "flame": flame,
    "forest": forest,
    "listing": listing,
    "line_listing": line_listing,
    "plots": plots,
}
