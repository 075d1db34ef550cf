"""Which differences to try first, going by the profile diff."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.compare import explanation_of
from orchestrator.analysis.contrasts import Contrast
from orchestrator.errors import InputError
from orchestrator.experiments.differences import (
    PYTHON,
    VARIABLE,
    End,
    Hybrids,
    differences,
    end_of,
    imported,
    needs,
)
from orchestrator.experiments.narrowing import GOOD, Hybrid, Narrowing, Part
from orchestrator.experiments.readings import Enough, Reading
from orchestrator.experiments.result import Result
from orchestrator.experiments.search import conduct
from orchestrator.experiments.search_request import SearchRequest
from orchestrator.experiments.trial import Pair, Prober
from orchestrator.measure.measuring import redactor_for
from orchestrator.model.run import Manifest, Run
from orchestrator.model.search import BlameResult, BlameShare
from orchestrator.progress import Progress
from orchestrator.report.formatting import format_share, join_words, plural
from orchestrator.report.wording.search import amount, figures, no_difference, trouble

# Which differences to try first, going by the profile diff.

_TELLING = 0.3  # of the change; a package with less under it comes after what no profile shows


def by_suspicion(names: Sequence[str], run: Run, contrast: Contrast) -> list[str]:
    time = contrast.time()
    explanation = explanation_of(run, contrast, time)
    lost: dict[str, float] = defaultdict(float)  # the most under any one function of a module
    for change in (*explanation.causes, *explanation.functions) if explanation else ():
        module = change.function.partition(":")[0].partition("/")[0].partition(".")[0]
        lost[module] = max(lost[module], change.total - change.baseline_total)
    telling = _TELLING * abs((time.seconds or 0.0) - (time.baseline_seconds or 0.0))

    def suspicion(name: str) -> float:
        if name == PYTHON or name.startswith(VARIABLE):
            return telling
        records = run.manifest.environments
        return max((lost[m] for r in records for m in r.modules.get(name, ())), default=0.0)

    return sorted(names, key=lambda name: -suspicion(name))


# `blame`: which of the differences between two environments carries the change.


def blame(request: SearchRequest, progress: Progress) -> Result:
    return conduct(request, request.command("blame", []), _Blame, progress)


class _Blame:
    _good: End
    _bad: End
    _hybrids: Hybrids

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._differences: list[str] = []
        self._never_imported: list[str] = []
        self._whole: Reading | None = None
        self._narrowing: Narrowing | None = None
        self._searched = False
        self._cleared: list[str] = []
        self._rest: Reading | None = None  # of the other differences, if they matter too

    def prepare(self) -> None:
        self._good, self._bad = map(end_of, self._prober.ends, self._prober.built_ends())
        self._differences = differences(self._good, self._bad)
        if not self._differences:
            raise InputError(
                "--good and --bad have the same packages, interpreter and variables.",
                "`verdiff compare` shows whether they differ in speed all the same.",
            )

    def pursue(self, whole: Reading) -> None:
        self._whole, prober = whole, self._prober
        if whole.verdict != "worse":
            return
        prober.progress.say(f"{prober.subject}: the two differ, by {amount(whole)}.")
        used = imported(prober.stored(prober.ends).manifest.environments)
        suspects = [n for n in self._differences if n in used or not _is_package(n)]
        self._never_imported = [name for name in self._differences if name not in suspects]
        if len(suspects) > 1 and prober.subject:
            run = prober.diagnose(prober.ends, briefly=True)
            suspects = by_suspicion(suspects, run, prober.subject.contrast(run))
        narrowing = self._search(whole, suspects, used)
        if not narrowing.smallest and self._never_imported:
            # A package can act unimported: as a shared library, a plug-in or in a subprocess.
            suspects, self._never_imported = suspects + self._never_imported, []
            narrowing = self._search(whole, suspects, used)
        if narrowing.parts:
            self._try_the_rest(narrowing, frozenset(suspects))
        self._searched = True
        prober.diagnose(self.shown())

    def _search(self, whole: Reading, suspects: list[str], used: set[str]) -> Narrowing:
        say = self._prober.progress.say
        say(f"{plural(len(suspects), 'difference')} to try: {', '.join(suspects) or 'none'}.")
        self._hybrids = Hybrids(self._good, self._bad, suspects, used)
        self._narrowing = Narrowing(needs(self._good, self._bad, suspects), whole, self._probe)
        self._narrowing.search(suspects)
        return self._narrowing

    def _try_the_rest(self, narrowing: Narrowing, suspects: Hybrid) -> None:
        """They are cleared only if the bad environment is good without the culprits."""
        culprits = GOOD.union(*(part.names for part in narrowing.parts))
        if rest := narrowing.without(suspects, culprits):
            reading = narrowing.remainder(rest)
            matters = narrowing.matters(reading)
            self._cleared = sorted(rest) if matters is False else []
            self._rest = reading if matters else None

    def _probe(self, base: Hybrid, hybrid: Hybrid, enough: Enough) -> Reading:
        prober, spec = self._prober, self._hybrids.spec
        best = self._narrowing and self._narrowing.smallest
        prober.keep_only(map(spec, (GOOD, base, hybrid, best or GOOD)))
        reading = prober.probe((spec(base), spec(hybrid)), enough)
        found = f"skipped. {reading.failure}" if reading.failure else amount(reading)
        taken = ", ".join(self._hybrids.in_order(hybrid - base))
        on_top = f", on top of {', '.join(self._hybrids.in_order(base))}" if base else ""
        prober.progress.say(f"With the bad side's {taken}{on_top}: {found}")
        return reading

    def shown(self) -> Pair:
        if self._narrowing and self._narrowing.parts and self._narrowing.smallest:
            return self._hybrids.spec(GOOD), self._hybrids.spec(self._narrowing.smallest)
        return self._prober.ends

    def record(self, manifest: Manifest) -> None:
        if self._whole is None:
            return
        narrowing = self._narrowing
        shares = [self._share(part) for part in narrowing.parts] if narrowing else []
        culprits = [name for share in shares for name in share.names]
        companions = narrowing.smallest if narrowing and culprits else None
        manifest.blame = BlameResult(
            culprits=culprits,
            shares=shares,
            cleared=self._cleared,
            never_imported=self._never_imported,
            companions=sorted((companions or GOOD) - set(culprits)),
            subject=str(self._prober.subject),
            metric=self._prober.request.metric,
        )
        manifest.blame.sentence = self._sentence(self._whole, manifest.blame)

    def _share(self, part: Part) -> BlameShare:
        names = self._hybrids.in_order(part.names)
        return BlameShare(
            names=names,
            good=[_publishable(self._good, name) for name in names],
            bad=[_publishable(self._bad, name) for name in names],
            share=min(1.0, max(0.0, part.share)),
            **figures(part.reading),
        )

    def _sentence(self, whole: Reading, result: BlameResult) -> str:
        good, bad = (spec.name for spec in self._prober.ends)
        if whole.verdict != "worse":
            return no_difference(result.subject, good, bad, whole)
        what = f"the {trouble(whole)} from {good} to {bad}, which is {amount(whole)}"
        narrowing = self._narrowing
        if not (result.shares and narrowing):
            smallest = narrowing and narrowing.smallest
            among = f" It lies among {', '.join(sorted(smallest))}." if smallest else ""
            if not self._searched:
                return f"The search stopped before it found what carries {what}.{among}"
            if narrowing and narrowing.failure:
                among = among or f" A hybrid failed: {narrowing.failure}"
            return f"No difference was shown to carry {what}." + (
                among or " Hybrids made from the two lists of versions do not clearly show it."
            )
        each = [f"{_described(share)} {format_share(share.share)}" for share in result.shares]
        sentences = [f"{join_words(each)} of {what}."]
        if result.companions:
            sentences.append(f"It needs {join_words(result.companions)}, harmless alone.")
        if self._rest:
            sentences.append(f"The other differences also matter, at {amount(self._rest)}.")
        return " ".join(sentences)


def _is_package(name: str) -> bool:
    return name != PYTHON and not name.startswith(VARIABLE)


def _publishable(end: End, name: str) -> str | None:
    value = end.value(name)
    if value is None or not name.startswith(VARIABLE):
        return value
    key = name.removeprefix(VARIABLE)
    return redactor_for([], []).variables({key: value})[key]


def _described(share: BlameShare) -> str:
    if len(share.names) > 1:
        return f"{join_words(share.names)}, which cannot be separated, carry"
    good, bad = (values[0] or "absent" for values in (share.good, share.bad))
    if share.names == [PYTHON]:
        return f"The interpreter, Python {bad} in place of {good}, carries"
    return f"{share.names[0]} ({good} → {bad}) carries"
