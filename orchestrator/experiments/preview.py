"""Shows a comparison's answer as it forms: in the terminal, and in a report that is refreshed."""

import time
from collections.abc import Callable
from pathlib import Path

from orchestrator.model.run import Run
from orchestrator.probes import analyse
from orchestrator.progress import Progress
from orchestrator.report.publishing import publish_page
from orchestrator.report.wording.provisional import provisional_lines

_MOST_SHARE = 0.03  # of the measuring time, for refreshing the report
_LEAST_SECONDS = 1.0  # a round that is over sooner is followed by the next before anyone looks
_QUICK_ANALYSIS_SECONDS = 0.5  # a quicker one gets its first report, whatever its share


class Preview:
    def __init__(self, folder: Path, progress: Progress) -> None:
        self._folder, self._progress = folder, progress
        self._began = time.monotonic()
        self._due = self._began + _LEAST_SECONDS
        self._is_first, self._has_page = True, False

    def show(self, so_far: Callable[[], Run]) -> None:
        """Is called after each round."""
        began, is_first, self._is_first = time.monotonic(), self._is_first, False
        if not (is_first or began >= self._due):
            return
        run = so_far()
        is_first = all(sample.round == 0 for visit in run.visits for sample in visit.samples)
        findings = analyse(run)
        for line in provisional_lines(findings) if is_first else ():
            self._progress.say(line)
        analysing = time.monotonic() - began  # a report takes several times as long
        if not self._has_page and analysing > _QUICK_ANALYSIS_SECONDS:
            self._due = max(self._due, self._began + analysing / _MOST_SHARE)
        if began >= self._due:
            page = publish_page(run, findings, self._folder)
            self._due = time.monotonic() + (time.monotonic() - began) / _MOST_SHARE
            if not self._has_page:
                self._progress.say(f"The report so far: {page.absolute()}")
            self._has_page = True
