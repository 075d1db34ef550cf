"""`blame`, which finds the differences between two environments that cause a regression."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.contrasts import Contrast
from orchestrator.errors import InputError
from orchestrator.experiments.hybrids import (
    End,
    Hybrids,
    differences,
    end_of,
    imported,
    is_package,
    needs,
)
from orchestrator.experiments.narrowing import GOOD, Culprit, Hybrid, Narrowing
from orchestrator.experiments.request import SearchRequest
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import Search, run_search
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.measure.scheduling.stopping import Enough
from orchestrator.model.environment import Environment
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import Manifest, Run
from orchestrator.model.search import CODE, VARIABLE, BlameResult, BlameShare
from orchestrator.model.steps import Halt
from orchestrator.probes.cprofile import explanation_of
from orchestrator.progress import Progress
from orchestrator.redaction.redactor import Redactor
from orchestrator.report.wording import search as wording

_TELLING = 0.3  # of the change; a package with less under it comes after what no profile shows


def blame(request: SearchRequest, progress: Progress) -> Result:
    return run_search(request, request.command("blame", []), BlameSearch, progress)


class BlameSearch(Search):
    _good: End
    _bad: End
    _hybrids: Hybrids

    def __init__(self, experiment: Experiment, ends: VariantPair) -> None:
        super().__init__(experiment, ends)
        self._narrowing: Narrowing | None = None
        self._result = BlameResult(ends=(ends[0].name, ends[1].name))

    def prepare(self, good: Environment, bad: Environment) -> None:
        self._good = end_of(self.ends[0].environment, good, bad)
        self._bad = end_of(self.ends[1].environment, bad, good)
        if not differences(self._good, self._bad):
            raise InputError(
                "--good and --bad have the same packages, interpreter, variables and code.",
                "`verdiff compare` shows whether they differ in speed all the same.",
            )

    def pursue(self, whole: Estimate) -> None:
        experiment, result = self.experiment, self._result
        self.say(wording.differing(str(experiment.subject), "two", whole))
        records = experiment.stored(self.ends).manifest.environments
        used = imported(records)
        every = differences(self._good, self._bad)
        suspects = [name for name in every if name in used or not is_package(name)]
        if CODE in suspects and len(suspects) > 1 and not records[0].own_files:
            suspects.remove(CODE)  # what differs between the revisions did not run
        result.never_imported = [name for name in every if name not in suspects]
        if experiment.subject and (halt := experiment.subject.halt):
            suspects = _by_stack(suspects, experiment.stored(self.ends), halt)
        elif len(suspects) > 1 and experiment.subject:
            run = experiment.diagnose(self.ends, briefly=True)
            suspects = _by_suspicion(suspects, run, experiment.subject.contrast(run))
        narrowing = self._narrow(whole, suspects, used)
        if not narrowing.smallest and result.never_imported:
            # A package can act unimported: as a shared library, a plug-in or in a subprocess.
            suspects, result.never_imported = suspects + result.never_imported, []
            narrowing = self._narrow(whole, suspects, used)
        if narrowing.culprits and (rest := narrowing.without_culprits(suspects)):
            # They are cleared only if the bad environment is good without the culprits.
            estimate = self._trial(GOOD, rest, lambda found: narrowing.matters(found) is not None)
            matters = narrowing.matters(estimate)
            result.cleared = sorted(rest) if matters is False else []
            result.rest = estimate if matters else None
        result.finished = True
        if not self.is_stage:
            experiment.diagnose(self.shown())

    def only_package(self) -> str | None:
        """Returns the package that caused the regression, if it is only one and both sides have it.

        Otherwise it returns None.
        """
        culprits = self._narrowing.culprits if self._narrowing else []
        names = [name for each in culprits for name in each.names if is_package(name)]
        shared = len(names) == 1 and self._good.value(names[0]) and self._bad.value(names[0])
        return names[0] if shared else None

    def shown(self) -> VariantPair:
        if self._narrowing and self._narrowing.culprits and self._narrowing.smallest:
            return self._hybrids.variant(GOOD), self._hybrids.variant(self._narrowing.smallest)
        return self.ends

    def record(self, manifest: Manifest, whole: Estimate) -> None:
        result = manifest.blame = self.with_subject(self._result)
        result.whole = whole
        if narrowing := self._narrowing:
            result.shares = [self._share(culprit) for culprit in narrowing.culprits]
            result.culprits = [name for share in result.shares for name in share.names]
            result.among, result.failure = sorted(narrowing.smallest or GOOD), narrowing.failure
        if result.culprits:
            result.companions = [name for name in result.among if name not in result.culprits]

    def _narrow(self, whole: Estimate, suspects: list[str], used: set[str]) -> Narrowing:
        self.say(wording.to_try(suspects))
        settings = self.experiment.request.comparison.settings
        self._hybrids = Hybrids(self._good, self._bad, suspects, used, settings)
        self._narrowing = Narrowing(needs(self._good, self._bad, suspects), whole, self._trial)
        self._narrowing.search(suspects)
        return self._narrowing

    def _trial(self, base: Hybrid, hybrid: Hybrid, enough: Enough) -> Estimate:
        variant, in_order = self._hybrids.variant, self._hybrids.in_order
        best = self._narrowing and self._narrowing.smallest
        self.experiment.keep_only(
            variant(each).environment for each in (GOOD, base, hybrid, best or GOOD)
        )
        estimate = self.experiment.trial(variant(base), variant(hybrid), enough)
        self.say(wording.hybrid_tried(in_order(base), in_order(hybrid - base), estimate))
        return estimate

    def _share(self, culprit: Culprit) -> BlameShare:
        names = self._hybrids.in_order(culprit.names)
        return BlameShare(
            names=names,
            good=[_publishable(self._good, name) for name in names],
            bad=[_publishable(self._bad, name) for name in names],
            share=min(1.0, max(0.0, culprit.share)),
            estimate=culprit.estimate,
        )


def _by_suspicion(names: Sequence[str], run: Run, contrast: Contrast) -> list[str]:
    """Sorts the differences between two environments with the likeliest cause first.

    A package ranks by how much slower its functions are in the bad side's profile.
    """
    time = contrast.time()
    explanation = explanation_of(contrast, time)
    lost: dict[str, float] = defaultdict(float)  # the most under any one function of a module
    for change in (*explanation.causes, *explanation.functions) if explanation else ():
        module = _module_of(change.function.partition(":")[0])
        lost[module] = max(lost[module], change.total - change.baseline_total)

    def suspicion(name: str) -> float:
        if not is_package(name):
            return _TELLING * abs(time.lost)
        records = run.manifest.environments
        return max((lost[m] for r in records for m in r.modules.get(name, ())), default=0.0)

    return sorted(names, key=lambda name: -suspicion(name))


def _by_stack(names: Sequence[str], run: Run, halt: Halt) -> list[str]:
    """Sorts the differences between two environments by the stack trace of a hang or crash.

    The package of the innermost frame is first. Anything that is not on the stack is last.
    """
    frames = (frame for frame in halt.stack if not frame.is_users)
    depths = {_module_of(frame.file): depth for depth, frame in enumerate(frames, 1)}

    def depth(name: str) -> int:
        modules = (m for record in run.manifest.environments for m in record.modules.get(name, ()))
        return max((depths.get(module, 0) for module in modules), default=0)

    return sorted(names, key=lambda name: -depth(name))


def _module_of(path: str) -> str:
    return path.partition("/")[0].partition(".")[0]


def _publishable(end: End, name: str) -> str | None:
    value = end.value(name)
    if value is None or not name.startswith(VARIABLE):
        return value
    key = name.removeprefix(VARIABLE)
    return Redactor().variables({key: value})[key]
