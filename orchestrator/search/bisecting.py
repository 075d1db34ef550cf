"""`bisect`: the first bad release."""

from orchestrator.progress import Progress
from orchestrator.results.manifest import Manifest
from orchestrator.results.search import BisectResult, BisectStep
from orchestrator.runs.result import Result
from orchestrator.search import bisect_results, wording
from orchestrator.search.bisect_results import Account
from orchestrator.search.conducting import conduct
from orchestrator.search.halving import Halving
from orchestrator.search.line import Line
from orchestrator.search.points import Point, borders, weights
from orchestrator.search.probing import Pair, Prober
from orchestrator.search.readings import Enough, Reading
from orchestrator.search.request import BisectOptions, SearchRequest


def bisect(request: SearchRequest, options: BisectOptions, progress: Progress) -> Result:
    command = request.command("bisect", options.words())
    return conduct(request, command, lambda prober: _Bisection(prober, options), progress)


class _Bisection:
    _line: Line

    def __init__(self, prober: Prober, options: BisectOptions) -> None:
        self._prober = prober
        self._options = options
        self._whole: Reading | None = None
        self._account: Account | None = None
        self._latest: BisectStep | None = None

    def prepare(self) -> None:
        prober = self._prober
        good, bad = prober.built_ends()
        records = (good.record, bad.record)
        self._line = Line(prober.request.comparison, prober.ends, records, self._options)

    def pursue(self, whole: Reading) -> None:
        prober, line = self._prober, self._line
        if whole.verdict != "worse":
            self._whole = whole
            return
        prober.progress.say(f"{prober.subject}: the ends differ, by {wording.amount(whole)}.")
        line.learn_imports(prober.stored(prober.ends).sources.values())
        points = line.points()

        def probe(start: int, end: int, enough: Enough) -> Reading:
            return self._probe(points[start], points[end], enough)

        halving = Halving(weights(points), whole, probe, borders(points))
        account = self._account = Account(line.package, line.fixed, points, halving)
        while halving.pending:
            prober.progress.say(account.so_far())
            halving.advance()
            open_ends = [points[n].spec for s in halving.pending for n in (s.start, s.end)]
            prober.keep_only([*filter(None, open_ends), *self.shown()])
        prober.progress.say(account.sentence())
        prober.diagnose(self.shown())
        prober.keep_only([])
        if self._options.latest and (latest := line.latest()):
            reading = self._probe(points[0], latest, account.tells_of_latest)
            self._latest = account.latest_step(latest, reading)

    def _probe(self, known: Point, point: Point, enough: Enough) -> Reading:
        if known.spec and point.spec:
            reading = self._prober.probe((known.spec, point.spec), enough)
        else:
            reading = Reading(failure=point.problem or known.problem)
        found = f"skipped. {reading.failure}" if reading.failure else wording.amount(reading)
        self._prober.progress.say(f"{point.label} against {known.label}: {found}")
        return reading

    def shown(self) -> Pair:
        if self._account and (main := self._account.main()):
            good, bad = (self._account.points[each].spec for each in (main.start, main.end))
            if good and bad:
                return good, bad
        return self._prober.ends

    def record(self, manifest: Manifest) -> None:
        result: BisectResult
        subject = str(self._prober.subject)
        if self._account:
            result = self._account.result(self._latest)
        elif self._whole:
            good, bad = (spec.name for spec in self._prober.ends)
            sentence = wording.no_difference(subject, good, bad, self._whole)
            result = bisect_results.without_difference(self._line, self._whole, sentence)
        else:
            return
        if result.status == "found":
            result.sentence += bisect_results.about_dependencies(result.package, manifest)
        result.subject, result.metric = subject, self._prober.request.metric
        manifest.bisect = result
