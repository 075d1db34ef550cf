"""Measures candidate fixes in two stages: a brief screening, then confirmation in new rounds.

Screening drops useless candidates early. Because it picks the best of many, it overestimates their
gain. So only the new rounds can show that a candidate works.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.gains import (
    LEAST_USEFUL_SHARE,
    against_bad,
    is_general,
    is_suspiciously_quick,
    moved_elsewhere,
    recovered,
    skips_work,
)
from orchestrator.environments import cache
from orchestrator.environments.spec import Spec
from orchestrator.experiments.fix_checks import FixChecks, output_beside
from orchestrator.experiments.subject import Subject
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.fixes.candidate import Candidate
from orchestrator.fixes.packages import name_versions
from orchestrator.fixes.regression import Regression
from orchestrator.measure.scheduling import stopping
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import Fix, FixOutcome
from orchestrator.model.run import Run
from orchestrator.model.variant import Intervention, Variant
from orchestrator.report.wording import fixes as wording

_LEAST_RATIO_BESIDE_GOOD = 2.0  # the good side is then much the cheaper to measure against
_LEAST_SECONDS_TO_CUT = 6.0  # a quicker program gains too little by it
_LEAST_SHARE_IN_STEPS = 0.8  # of the loss
_SECONDS_OF_STEPS = 1.0


class FixTrials:
    def __init__(
        self,
        experiment: Experiment,
        ends: VariantPair,
        whole: Estimate,
        regression: Regression,
        trees: Path,
    ) -> None:
        assert experiment.subject
        self._experiment, self._subject = experiment, experiment.subject
        self._good, self._bad = ends
        self._whole, self._regression, self._trees = whole, regression, trees
        self._checks = FixChecks(experiment, regression.comparison)
        # A hang or a changed output is the bad side's own, and shows beside the good one.
        self._reference = self._good if self._subject.is_binary else self._bad
        self._steps = _slower_steps(self._subject, regression.comparison)

    def screen(self, candidates: Sequence[Candidate]) -> None:
        """Measures candidate fixes briefly, and sets the outcome of each.

        A candidate that looks useful gets the outcome `unconfirmed`.
        """
        variants = {v.name: (each, v) for each in candidates if (v := self._built(each))}
        if not variants:
            return
        steps = None if any(each.regroups_steps for each in candidates) else self._steps
        subject = replace(self._subject, figure="step") if steps else self._subject
        loss = steps or self._whole
        is_large = (loss.ratio or 0.0) >= _LEAST_RATIO_BESIDE_GOOD
        known = self._good if is_large else self._reference

        def gain(contrast: Contrast) -> Estimate:
            found = subject.estimate(contrast)
            return against_bad(found, loss) if is_large else found

        def is_screened(contrast: Contrast) -> bool:
            return stopping.is_fix_screened(contrast, gain(contrast), loss)

        sides = [known, *(variant for _, variant in variants.values())]
        run = self._experiment.rounds(sides, is_screened, _SECONDS_OF_STEPS if steps else None)
        spoilt = any(s.status != "ok" for s in run.samples(subject.case.name, known.name))
        for name, (candidate, _) in variants.items():
            if spoilt and len(variants) > 1:  # a long job is cut only at steps that all sides take
                self.screen([candidate])
                continue
            contrast, fix = self._between(run, known.name, name), candidate.fix
            if self._judge(fix, contrast, gain(contrast), loss):
                fix.outcome = _unproven(fix)

    def confirm(self, candidates: Sequence[Candidate]) -> None:
        good, bad, binary = self._good, self._bad, self._subject.is_binary
        variants = {v.name: (each, v) for each in candidates if (v := self._built(each))}
        if not variants:
            return
        has_same_files = good.checkout == bad.checkout  # a patch holds those of the bad side
        twins = {
            name: self._variant(each, good)
            for name, (each, _) in variants.items()
            if each.suits_good_side and not binary and (has_same_files or not each.patch)
        }
        twins = {n: v for n, v in twins.items() if self._experiment.environment(v.environment)}
        owners = {twin.name: name for name, twin in twins.items()}

        def satisfied(contrast: Contrast) -> bool:
            run, name = contrast.run, contrast.other[1]
            if name in owners:
                return self._is_twin_known(contrast, owners[name])
            return all(self._is_decided(run, each) for each in variants if name in (each, bad.name))

        ends = [good] if binary else [good, bad]
        sides = [*ends, *(v for _, v in variants.values()), *twins.values()]
        run = self._experiment.rounds(sides, satisfied)
        patched = [v for each, v in variants.values() if each.patch and self._ran(run, v.name)]
        broken = self._experiment.broken_by([bad, *patched]) if patched else {}
        for name, (candidate, _) in variants.items():
            # The budget may end during the check, and a half-judged fix must not be shown.
            fix = candidate.fix.model_copy()
            if self._conclude(fix, run, name, twins[name].name if name in twins else None):
                installs = bool(candidate.layer or candidate.spec)
                self._checks.check(fix, sides, self._beside_ends(run, name), installs)
                fix.outcome = _vouched_for(fix, candidate)
            if name in broken:
                fix.outcome, fix.reason = "failed", wording.breaks(broken[name])
            for field, value in fix:
                setattr(candidate.fix, field, value)

    def spec_of(self, candidate: Candidate) -> Spec:
        return self._variant(candidate, self._bad).environment

    def _ran(self, run: Run, name: str) -> bool:
        return not self._between(run, self._reference.name, name).ending()

    def _is_decided(self, run: Run, name: str) -> bool:
        subject, contrast = self._subject, self._between(run, self._reference.name, name)
        output = output_beside(self._beside_ends(run, name))
        if output.is_unconfirmed and len(contrast.all_rounds) == 1 and not contrast.ending():
            return False
        left = None
        if not (subject.is_binary or skips_work(contrast)):
            left = subject.estimate(self._between(run, self._good.name, name))
        return stopping.is_fix_decided(contrast, subject.estimate(contrast), self._whole, left)

    def _is_twin_known(self, contrast: Contrast, owner: str) -> bool:
        """Returns whether a fix has been measured enough on the good side.

        A fix is applied to the good side too, to tell a cure from a general speed-up. Measuring can
        stop if the fix clearly helps the good side much less, or if its result on the bad side is
        decided.
        """
        run, on_good = contrast.run, self._subject.estimate(contrast)
        if on_good.reason or self._is_decided(run, owner):
            return True
        gain = self._subject.estimate(self._between(run, self._bad.name, owner))
        return stopping.is_fix_surely_specific(contrast, on_good, gain)

    def _conclude(self, fix: Fix, run: Run, name: str, twin: str | None) -> bool:
        """Stores what the new rounds show of a fix, and returns whether it is better."""
        subject, good = self._subject, self._good.name
        loss, contrast = self._whole, self._between(run, self._reference.name, name)
        if not subject.is_binary:
            fresh = subject.estimate(self._between(run, good, self._bad.name))
            loss = fresh if fresh.worse else loss
        gain = subject.estimate(contrast)
        if not self._judge(fix, contrast, gain, loss):
            return False
        fix.loss = _plain(loss)
        fix.against_good = _plain(subject.estimate(self._between(run, good, name)))
        if twin and not (found := subject.estimate(self._between(run, good, twin))).reason:
            fix.on_good = _plain(found)
        if subject.metric == "time" and subject.index is not None and fix.recovered:
            kept, slower = moved_elsewhere(contrast, subject.index)
            fix.recovered *= kept
            fix.side_effects = f"{fix.side_effects} {wording.moves_time(slower)}".strip()
        if subject.is_binary and fix.recovered and (time := contrast.time()).ratio:
            is_costly = time.worse or time.looks_clearly_slower
            fix.side_effects = f"{fix.side_effects} {wording.costs(time) * is_costly}".strip()
        is_better = bool(fix.recovered) if subject.is_binary else gain.better
        if not is_better or _unproven(fix) == "no_gain":
            fix.outcome = _unproven(fix)
            return False
        is_for_all = (
            fix.on_good and fix.on_good.better and is_general(fix.on_good.change, gain.change)
        )
        fix.outcome = "general" if is_for_all else "works"
        return True

    def _judge(self, fix: Fix, contrast: Contrast, gain: Estimate, loss: Estimate) -> bool:
        """Stores a fix's measured gain in `fix`, and returns whether the measurement is valid.

        It is not valid if the workload failed or skipped work with the fix. Then the fix's outcome
        is set to say so.
        """
        fix.against_bad = fix.recovered = None
        if skips_work(contrast):
            fix.outcome = "skips_work"
        elif gain.reason:
            fix.outcome, fix.reason = "failed", gain.reason.removeprefix(f"{contrast.other[1]}: ")
        elif self._subject.is_binary:
            fix.recovered = float(gain.halts == (False, False))
            fix.reason = ending.reason if (ending := contrast.ending()) else ""
        else:
            fix.against_bad, fix.recovered = _plain(gain), recovered(gain.change, loss)
        return fix.recovered is not None

    def _beside_ends(self, run: Run, name: str) -> list[Contrast]:
        ends = [self._good] if self._subject.is_binary else [self._good, self._bad]
        return [self._between(run, end.name, name) for end in ends]

    def _between(self, run: Run, known: str, other: str) -> Contrast:
        case = self._subject.case_in(run)
        return Contrast(run, case, (case.name, known), (case.name, other))

    def _built(self, candidate: Candidate) -> Variant[Spec] | None:
        variant = self._variant(candidate, self._bad)
        if built := self._experiment.environment(variant.environment):
            name_versions(candidate, built.record, self._regression.bad.record)
            return variant
        candidate.fix.outcome = "failed"
        candidate.fix.reason = self._experiment.why_unbuilt(variant.environment)
        return None

    def _variant(self, candidate: Candidate, base: Variant[Spec]) -> Variant[Spec]:
        """Returns the variant that is `base` with a candidate fix applied.

        Its name holds a hash of all that it changes, so that a resumed search finds its rounds.
        """
        spec = candidate.spec or base.environment
        if candidate.layer:
            spec = replace(spec, name="package", layer=candidate.layer)
        digest = cache.key_of(*candidate.changes, repr(spec))
        name = f"{base.name}+{candidate.fix.kind}-{digest[:6]}"
        values = (base.variables | dict(candidate.variables)).items()
        variables = [
            Intervention.variable(key, value) for key, value in values if value is not None
        ]
        tree, code = base.tree, self._regression.code
        interventions = (*variables, *base.worker_interventions, *candidate.interventions)
        if patch := candidate.patch:
            tree = self._trees / cache.key_of(candidate.changes)
            if not tree.exists():
                code.write_tree(patch, tree)
            originals = {each.name: str(code.home / each.name) for each in patch.files}
            interventions += (Intervention(kind="patched", arguments=originals),)
        return Variant(name, spec, tree, interventions, base.checkout)


def _slower_steps(subject: Subject, comparison: Comparison) -> Estimate | None:
    """Returns the loss in a step, if a few steps can stand for a slow program in a screening."""
    steps, time = comparison.steps, comparison.time
    is_whole = subject.figure == "time" and not (
        subject.region or subject.halt or comparison.windowed
    )
    if not (is_whole and steps and steps.per_step.worse and not steps.growth):
        return None
    is_slow = (time.seconds or 0.0) >= _LEAST_SECONDS_TO_CUT
    holds_it = steps.per_step.lost * steps.count >= _LEAST_SHARE_IN_STEPS * time.lost
    return _plain(steps.per_step) if is_slow and holds_it else None


def _vouched_for(fix: Fix, candidate: Candidate) -> FixOutcome:
    """Returns the outcome of a fix that is better, now that its results have been checked."""
    if fix.output == "differs":
        return "wrong"
    is_in_doubt = candidate.is_asked_for and fix.is_in_doubt  # and no document vouches for it
    needs_proof = candidate.is_blind or is_in_doubt or is_suspiciously_quick(fix.against_good)
    return "unverified" if needs_proof and fix.output != "equal" else fix.outcome


def _unproven(fix: Fix) -> FixOutcome:
    """Returns the outcome of a fix that ran, but that no new rounds have shown to work."""
    return "unconfirmed" if (fix.recovered or 0.0) >= LEAST_USEFUL_SHARE else "no_gain"


def _plain(found: Estimate) -> Estimate:
    return Estimate.model_validate(dict(found))
