"""Measures candidate fixes in two stages: a brief screening, then confirmation in new rounds.

Screening drops useless candidates early. Because it picks the best of many, it overestimates their
gain. So only the new rounds can show that a candidate works.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.gains import LEAST_USEFUL_SHARE, is_general, recovered, skips_work
from orchestrator.analysis.outputs import output_of
from orchestrator.environments import cache
from orchestrator.environments.spec import Spec
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.fixes.candidate import Candidate
from orchestrator.fixes.user_files import UserFiles
from orchestrator.measure.scheduling import stopping
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import Fix, FixOutcome, OutputVerdict
from orchestrator.model.run import Run
from orchestrator.model.variant import Intervention, Variant
from orchestrator.report.wording import fixes as wording


class FixTrials:
    def __init__(
        self,
        experiment: Experiment,
        ends: VariantPair,
        whole: Estimate,
        code: UserFiles,
        trees: Path,
    ) -> None:
        assert experiment.subject
        self._experiment, self._subject = experiment, experiment.subject
        self._good, self._bad = ends
        self._whole, self._code, self._trees = whole, code, trees
        # A hang or a changed output is the bad side's own, and shows beside the good one.
        self._reference = self._good if self._subject.is_binary else self._bad

    def screen(self, candidates: Sequence[Candidate]) -> None:
        """Measures candidate fixes briefly, and sets the outcome of each.

        A candidate that looks useful gets the outcome `unconfirmed`.
        """
        variants = {v.name: (each, v) for each in candidates if (v := self._built(each))}
        if not variants:
            return
        sides = [self._reference, *(variant for _, variant in variants.values())]
        run = self._experiment.rounds(sides, self._is_screened)
        spoilt = any(s.status != "ok" for s in run.samples(self._subject.case.name, sides[0].name))
        for name, (candidate, _) in variants.items():
            if spoilt and len(variants) > 1:  # a long job is cut only at steps that all sides take
                self.screen([candidate])
                continue
            contrast, fix = self._between(run, sides[0].name, name), candidate.fix
            if self._judge(fix, contrast, self._whole):
                fix.outcome = _unproven(fix)

    def confirm(self, candidates: Sequence[Candidate]) -> None:
        good, bad, binary = self._good, self._bad, self._subject.is_binary
        variants = {v.name: (each, v) for each in candidates if (v := self._built(each))}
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
            fix = candidate.fix
            self._conclude(fix, run, name, twins[name].name if name in twins else None)
            if name in broken:
                fix.outcome, fix.reason = "failed", wording.breaks(broken[name])

    def _ran(self, run: Run, name: str) -> bool:
        return not self._between(run, self._reference.name, name).ending()

    def _is_screened(self, contrast: Contrast) -> bool:
        return stopping.is_fix_screened(contrast, self._subject.estimate(contrast), self._whole)

    def _is_decided(self, run: Run, name: str) -> bool:
        subject, contrast = self._subject, self._between(run, self._reference.name, name)

        def remaining() -> Estimate | None:
            if subject.is_binary or skips_work(contrast) or self._output(run, name) == "differs":
                return None
            return subject.estimate(self._between(run, self._good.name, name))

        return stopping.is_fix_decided(contrast, subject.estimate(contrast), self._whole, remaining)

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

    def _conclude(self, fix: Fix, run: Run, name: str, twin: str | None) -> None:
        subject, good = self._subject, self._good.name
        loss = self._whole
        if not subject.is_binary:
            fresh = subject.estimate(self._between(run, good, self._bad.name))
            loss = fresh if fresh.worse else loss
        if not self._judge(fix, self._between(run, self._reference.name, name), loss):
            return
        fix.loss, fix.output = _plain(loss), self._output(run, name)
        fix.against_good = _plain(subject.estimate(self._between(run, good, name)))
        if twin and not (found := subject.estimate(self._between(run, good, twin))).reason:
            fix.on_good = _plain(found)
        gain = fix.against_bad or Estimate()
        if fix.output == "differs":
            fix.outcome = "wrong"
        elif not (gain.better or (subject.is_binary and fix.recovered)):
            fix.outcome = _unproven(fix)
        elif fix.on_good and fix.on_good.better and is_general(fix.on_good.change, gain.change):
            fix.outcome = "general"
        else:
            fix.outcome = "works"

    def _judge(self, fix: Fix, contrast: Contrast, loss: Estimate) -> bool:
        """Stores a fix's measured gain in `fix`, and returns whether the measurement is valid.

        It is not valid if the workload failed or skipped work with the fix. Then the fix's outcome
        is set to say so.
        """
        found = self._subject.estimate(contrast)
        fix.against_bad = fix.recovered = None
        if skips_work(contrast):
            fix.outcome = "skips_work"
        elif found.reason:
            fix.outcome, fix.reason = "failed", found.reason.removeprefix(f"{contrast.other[1]}: ")
        elif self._subject.is_binary:
            fix.recovered = float(found.halts == (False, False))
        else:
            fix.against_bad, fix.recovered = _plain(found), recovered(found.change, loss)
        return fix.recovered is not None

    def _output(self, run: Run, name: str) -> OutputVerdict:
        """Compares the workload's output under a fix with the output of the good and the bad side.

        The two sides may differ from each other, so the verdict is `equal` if either side matches.
        """
        ends = [self._good] if self._subject.is_binary else [self._good, self._bad]
        verdicts = {output_of(self._between(run, end.name, name)).verdict for end in ends}
        order: tuple[OutputVerdict, ...] = ("equal", "differs", "unchecked")
        return next(verdict for verdict in order if verdict in verdicts)

    def _between(self, run: Run, known: str, other: str) -> Contrast:
        case = self._subject.case_in(run)
        return Contrast(run, case, (case.name, known), (case.name, other))

    def _built(self, candidate: Candidate) -> Variant[Spec] | None:
        variant = self._variant(candidate, self._bad)
        if self._experiment.environment(variant.environment):
            return variant
        candidate.fix.outcome = "failed"
        candidate.fix.reason = self._experiment.why_unbuilt(variant.environment)
        return None

    def _variant(self, candidate: Candidate, base: Variant[Spec]) -> Variant[Spec]:
        """Returns the variant that is `base` with a candidate fix applied.

        Its name holds a hash of all that it changes, so that a resumed search finds its rounds.
        """
        spec = candidate.spec or base.environment
        if candidate.additions:
            spec = replace(spec, additions=(*spec.additions, *candidate.additions))
        changes = (*candidate.changes, repr(spec))
        name = f"{base.name}+{candidate.fix.kind}-{cache.key_of(*changes)[:6]}"
        values = (base.variables | dict(candidate.variables)).items()
        variables = [
            Intervention.variable(key, value) for key, value in values if value is not None
        ]
        tree = base.tree
        interventions = (*variables, *base.worker_interventions, *candidate.interventions)
        if patch := candidate.patch:
            tree = self._trees / cache.key_of(candidate.changes)
            if not tree.exists():
                self._code.write_tree(patch, tree)
            originals = {each.name: str(self._code.home / each.name) for each in patch.files}
            interventions += (Intervention(kind="patched", arguments=originals),)
        return Variant(name, spec, tree, interventions, base.checkout)


def _unproven(fix: Fix) -> FixOutcome:
    """Returns the outcome of a fix that ran, but that no new rounds have shown to work."""
    return "unconfirmed" if (fix.recovered or 0.0) >= LEAST_USEFUL_SHARE else "no_gain"


def _plain(found: Estimate) -> Estimate:
    return Estimate.model_validate(dict(found))
