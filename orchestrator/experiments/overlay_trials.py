"""Measures the bad side with other files in place of one package's."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.gains import skips_work
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.analysis.outputs import output_of
from orchestrator.changes.overlays import digest_of, write_overlay
from orchestrator.changes.package_files import Files, InstalledPackage
from orchestrator.environments.spec import Spec
from orchestrator.experiments.counts import Count, profile_probe
from orchestrator.experiments.subject import Subject
from orchestrator.experiments.trial import Experiment, OutOfTimeError, VariantPair
from orchestrator.files import write_atomically
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.scheduling import stopping
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.profile import Profile
from orchestrator.model.variant import Variant
from orchestrator.probes import probe_named
from orchestrator.report.wording import change as wording

HALF = 0.5

_COUNTS = TypeAdapter(dict[str, float | None])  # None for a version that does not run


@dataclass
class Bench:
    """What all the overlays of one search share: a good and a bad side, and how they differ."""

    experiment: Experiment
    subject: Subject
    pair: VariantPair
    whole: Estimate
    environment: Environment  # the bad side's
    folder: Path  # scratch space
    count: Count | None = None  # decides the steps, in place of trials
    has_misled: bool = False  # fresh rounds have contradicted the steps
    is_careful: bool = False  # so a step takes more rounds
    tried: set[str] = field(default_factory=set)


class OverlayTrials:
    def __init__(self, bench: Bench, package: InstalledPackage, beside: Files) -> None:
        """Every overlay also gets the files `beside`, so that none gains by them alone."""
        self.package, self._beside = package, beside
        self._bench, self._experiment = bench, bench.experiment
        self._good, self._bad = bench.pair
        self._records: dict[tuple[str, str], Any] = {}

    def left(self, files: Files, label: str, near: float = HALF) -> float | None:
        """Returns the share of the regression that shows with these files, or None if they fail.

        It is only as precise as it takes to tell on which side of `near` it lies.
        """
        if not (digest := digest_of(self.package, files)):
            return 1.0
        count = self._bench.count
        share, reason = self._counted(files, digest, count) if count else self._tried(files, near)
        if digest not in self._bench.tried:
            self._experiment.progress.say(wording.tried(label, share, near, reason))
        self._bench.tried.add(digest)
        return share

    def confirm(self, better: Files, worse: Files, label: str) -> Estimate:
        """Measures `worse` against `better` in fresh rounds.

        The estimate has a `reason` if `better` skips work, or has results that neither end has.
        """
        pair = self._variant(better, 0), self._variant(worse, 1)
        found = self._experiment.trial(*pair, stopping.is_confirmed_or_not)
        if found.worse and not found.halts and self._is_wrong(pair):
            found = Estimate(verdict="failed", reason="It does other work than either side.")
        self._bench.has_misled |= not (found.worse or found.reason)
        self._experiment.progress.say(wording.confirmed(label, found))
        return Estimate.model_validate(dict(found))

    def notable_step(self, good: Files, bad: Files, label: str) -> Estimate | None:
        """Returns `bad` against `good` in fresh rounds, if that is a notable part of the whole."""
        step = self.confirm(good, bad, label)
        is_notable = step.halts or step.change >= stopping.margin(self._bench.whole)
        return step if step.worse and is_notable else None

    def shows_it(self, files: Files, label: str) -> bool:
        """Returns whether these files show the regression, in fresh rounds beside the good side."""
        if not digest_of(self.package, files):
            return True
        side = self._variant(files, 1)
        side = replace(side, name=f"{side.name}+fresh")
        found = self._experiment.trial(self._good, side, stopping.is_confirmed_or_not)
        self._experiment.progress.say(wording.confirmed(label, found))
        return found.worse and found.change >= HALF * self._bench.whole.change

    def profile(self, files: Files) -> Profile | None:
        """Returns the profile of one execution with these files, or None if that fails."""
        seen = self._record(files, profile_probe(self._bench.subject))
        return seen if isinstance(seen, Profile) else None

    def _record(self, files: Files, probe: str) -> Any:
        """Returns what a probe sees of one execution with these files, or why that failed."""
        key = digest_of(self.package, files), probe
        if key not in self._records:
            if not self._experiment.budget.affords_trial(1):
                raise OutOfTimeError
            side = replace(self._variant(files, 0), name=self._bad.name)
            seen = self._experiment.watch(self._bench.pair, side, probe_named(probe))
            if seen is None or isinstance(seen, CaseEnded):
                self._records[key] = seen.reason if seen else ""
            else:
                self._records[key] = probe_named(probe).record_type.model_validate(seen)
        return self._records[key]

    def _counted(self, files: Files, digest: str, count: Count) -> tuple[float | None, str]:
        path, known = self._experiment.folder_of(self._bench.pair) / "counts.json", {}
        with suppress(OSError, ValidationError):
            known = _COUNTS.validate_json(path.read_bytes())
        key, reason = f"{digest} {count.probe} {count.op}".strip(), ""
        if key not in known:
            record = self._record(files, count.probe)
            reason = record if isinstance(record, str) else ""
            known[key] = None if isinstance(record, str) else count.of(record)
            write_atomically(path, _COUNTS.dump_json(known))
        number = known[key]
        return None if number is None else count.share(number), reason

    def _tried(self, files: Files, near: float) -> tuple[float | None, str]:
        subject, whole, side = self._bench.subject, self._bench.whole, self._variant(files, 0)
        if subject.is_binary:
            return self._shown(side)
        is_time = whole.ratio is not None
        amount = math.expm1 if is_time else float
        limit = (
            math.log1p(max(near, 0.0) * amount(whole.change)) if is_time else near * whole.change
        )

        def is_clear(contrast: Contrast) -> bool:
            return stopping.is_clear_of(
                limit, contrast, subject.estimate(contrast), whole, self._bench.is_careful
            )

        found = subject.estimate(
            subject.contrast(self._experiment.rounds([self._good, side], is_clear))
        )
        return None if found.reason else amount(found.change) / amount(
            whole.change
        ), found.reason or ""

    def _shown(self, side: Variant[Spec]) -> tuple[float | None, str]:
        """Returns 1 if a side has the hang, exception or changed output, and 0 if it has not."""
        subject = self._bench.subject
        least = MIN_ROUNDS if self._bench.is_careful else 1

        def is_known(contrast: Contrast) -> bool:
            found, rounds = subject.estimate(contrast), len(contrast.rounds)
            return bool(found.reason or (found.halts and rounds >= least)) or rounds >= MIN_ROUNDS

        found = subject.estimate(
            subject.contrast(self._experiment.rounds([self._good, side], is_known))
        )
        return float(found.halts[1]) if found.halts else None, found.reason or ""

    def _is_wrong(self, pair: VariantPair) -> bool:
        subject, run = self._bench.subject, self._experiment.stored(pair)
        better, worse = ((subject.case.name, each.name) for each in pair)
        contrast = Contrast(run, subject.case_in(run), worse, better)
        if skips_work(contrast):
            return True
        if subject.case.metric != "time" or output_of(contrast).verdict != "differs":
            return False
        # The two ends may differ in their results too.
        run = self._experiment.rounds([self._good, pair[0]], lambda found: len(found.rounds) > 1)
        return output_of(subject.contrast(run)).verdict == "differs"

    def _variant(self, files: Files, slot: int) -> Variant[Spec]:
        """Writes an overlay, in place of the last one in that `slot`, and returns its side."""
        files = {**self._beside, **files}
        if not (digest := digest_of(self.package, files)):
            return self._bad
        folder = self._bench.folder / str(slot)
        overlay = write_overlay(self.package, files, self._bench.environment, folder)
        return replace(self._bad, name=f"{self.package.name}+overlay-{digest}", overlay=overlay)
