"""Whole runs on a simulated machine, with a fake clock, and the choices that they are made of."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from random import Random

import pytest

from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.intervals import LOOKS, MIN_ROUNDS
from orchestrator.measure.deadline import Deadline
from orchestrator.measure.scheduling.budget import Budget, JobInfo
from orchestrator.measure.scheduling.loop import run_rounds
from orchestrator.measure.scheduling.scheduler import (
    Bid,
    Contender,
    RunState,
    most_changed,
    schedule,
    winners,
)
from orchestrator.model.case import Case, Region
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Machine, Manifest, Run, Settings
from orchestrator.model.sample import Batches, MemorySample, RegionSample, Sample, Visit
from orchestrator.progress import Progress

REGIONS = [
    Region(line=1, end_line=1, is_import=True),
    Region(line=2, end_line=2),
    Region(line=3, end_line=3),
    Region(line=4, end_line=4, is_exit=True),
]


@dataclass(frozen=True)
class Truth:
    """What a simulated case is really like."""

    ratio: float = 1.0  # of every other side against "old"
    noise: float = 0.001  # between processes
    seconds: float = 1.0  # that a visit takes for each side
    group: int = 0
    slow_share: float = 0.0  # of the processes on any side, which run at half speed
    fails_in: str | None = None
    # Makes it a script: the ratios that its imports and its short statement show, round by round.
    imports: tuple[float, ...] = ()
    statement: tuple[float, ...] = ()
    kept_mb: float = 0.0  # that the other sides of a script retain


class Simulation:
    """The executor and the recorder of a run, which only count the time that work would take."""

    def __init__(self, truths, envs=("old", "new"), import_seconds=1.0, **settings):
        self.truths, self.import_seconds, self.random = truths, import_seconds, Random(0)
        self.cases = {
            name: Case(name=name, workload="w", kind="script", regions=REGIONS)
            if truth.imports
            else Case(name=name, workload="w", kind="time")
            for name, truth in truths.items()
        }
        machine = Machine(id="m", os="", architecture="", cpu="", cores=1, memory_gb=1)
        manifest = Manifest(
            verdiff="0",
            created=datetime(2020, 1, 1, tzinfo=UTC),
            settings=Settings(**{"diagnose": False} | settings),
            machines=[machine],
            environments=[EnvironmentRecord(name=env) for env in envs],
            workloads=[],
            cases=list(self.cases.values()),
            comparison_count=len(truths) * (len(envs) - 1),
        )
        self.run = Run(manifest)
        self.seconds = 0.0
        self.seconds_per_side = []
        self.probe_seconds = 0.0

    def measure(self, satisfied=None):
        self.seconds = 0.0
        probes = self.diagnose if self.run.manifest.settings.diagnose else None
        deadline = Deadline(self.run.manifest.settings.budget, lambda: self.seconds)
        with deadline.running():
            run_rounds(self, Recording(self), deadline, Progress(), Random(1), satisfied, probes)
        return self

    def diagnose(self, only_urgent=False):
        if only_urgent:
            return
        self.probed_at = self.seconds
        self.seconds += self.probe_seconds

    def jobs(self):
        return {name: JobInfo([case], self.truths[name].group) for name, case in self.cases.items()}

    def begin_round(self, work):
        self.seconds += self.import_seconds * len({self.truths[name].group for name in work})

    def visit(self, number, work, seconds, wanted, keep):
        self.seconds_per_side.append(seconds)
        for name, sides in work.items():
            if wanted(name):
                took = self.truths[name].seconds * len(sides)
                self.seconds += took
                samples = [self.sample(name, env, number) for _, env in sides]
                keep(name, Visit(samples=samples, seconds=took))

    def sample(self, name, env, number):
        truth, sample = self.truths[name], Sample(case=name, env=env, round=number)
        cost = self.random.lognormvariate(0, truth.noise) * (1 if env == "old" else truth.ratio)
        if truth.slow_share and self.random.random() < truth.slow_share:
            cost *= 2
        if env == truth.fails_in:
            sample.status = "failed"
        elif truth.imports:
            imports, statement = (
                1 if env == "old" else ratios[number % len(ratios)]
                for ratios in (truth.imports, truth.statement)
            )
            sample.regions = [
                RegionSample(index=index, wall=wall, cpu=wall)
                for index, wall in enumerate([0.5 * imports, cost, 0.02 * statement, 1e-5])
            ]
            megabytes = 0.0 if env == "old" else truth.kept_mb
            sample.memory = MemorySample(peak=megabytes, retained=megabytes)
        else:
            walls = [0.003 * cost * self.random.lognormvariate(0, 0.001) for _ in range(4)]
            rest = {"calls": [1] * 4, "queued": [0] * 4, "slept": [False] * 4, "memory": [None] * 4}
            sample.batches = Batches(wall=walls, cpu=walls, **rest)
        return sample

    def rounds(self, env="old"):
        return {name: len(self.run.samples(name, env)) for name in self.truths}

    def verdict(self, name):
        return contrasts(self.run, self.cases[name])[0].time().verdict


class Recording:
    def __init__(self, simulation):
        self.run = simulation.run
        self.visit, self.notice = self.run.add, self.run.manifest.notices.append

    def save(self):
        pass


def alike(count, **truth):
    return {f"case{number}": Truth(**truth) for number in range(count)}


@pytest.mark.parametrize("budget", [0.001, 5])
def test_every_case_gets_a_round_whatever_the_budget(budget):
    run = Simulation(alike(6), budget=budget).measure()
    assert set(run.rounds().values()) == {1}
    (notice,) = run.run.manifest.notices
    assert notice.until_resumed
    assert f"The {budget} s budget ran out" in notice.message


@pytest.mark.parametrize("budget", [12, 25, 40, 70])
def test_a_budget_is_spent_and_kept(budget):
    run = Simulation(alike(4, ratio=1.05, noise=0.1), budget=budget).measure()
    assert budget - 2 < run.seconds <= budget  # a visit takes two seconds


@pytest.mark.parametrize("imports", [3, 6])
@pytest.mark.parametrize("budget", [20, 33, 47, 62])
def test_a_rounds_imports_do_not_overrun_the_budget(budget, imports):
    run = Simulation(alike(1, ratio=1.05, noise=0.1), import_seconds=imports, budget=budget)
    assert budget - imports - 2 < run.measure().seconds <= budget


def test_a_budget_keeps_room_for_the_causes_of_slowdowns():
    truths = alike(6, ratio=1.05, noise=0.1) | {"slow": Truth(3.0, seconds=8)}
    assert Simulation(truths, budget=150, diagnose=True).measure().probed_at <= 150 - 16
    many = Budget(Settings(), 4, limit=30, probe_seconds=99, suspect_seconds=99)
    assert (many.left(reserving=True), many.left(reserving=False)) == (15, 30)


def test_what_the_probes_leave_of_a_budget_goes_to_rounds():
    run = Simulation(alike(4, ratio=1.05, noise=0.1), budget=80, diagnose=True)
    run.probe_seconds = 1.0
    assert run.measure().probed_at <= 76 < 80 - 3 < run.seconds <= 80


def test_a_budget_that_no_round_fits_is_not_called_spent():
    run = Simulation(alike(1, ratio=1.05, noise=0.1, seconds=20), budget=110).measure()
    (notice,) = run.run.manifest.notices
    assert "no round fits the last 28 s" in notice.message


def test_a_verdict_comes_before_the_probes():
    run = Simulation(alike(1, ratio=1.6), budget=9, diagnose=True).measure()
    assert (run.verdict("case0"), run.probed_at) == ("slower", 9)


@pytest.mark.parametrize(("budget", "rounds"), [(27, 3), (60, 4)])
def test_a_suspected_leak_gets_its_probe_once_time_has_had_its_rounds(budget, rounds):
    script = Truth(1.1, 0.1, seconds=4, imports=(1,), statement=(1,), kept_mb=80)
    run = Simulation({"w": script}, budget=budget, diagnose=True).measure()  # a whole program
    assert run.probed_at == 9 * rounds


def test_two_rounds_settle_a_script_that_is_several_times_slower():
    run = Simulation({"script": Truth(5.0, 0.03, imports=(1,), statement=(1,))}).measure()
    assert (run.verdict("script"), run.rounds()) == ("slower", {"script": 2})


def test_a_verdict_ends_a_comparison_only_at_a_planned_look():
    truths = {f"case{n}": Truth(1 + n / 100, 0.02, seconds=0.1) for n in range(30)}
    ends = set(Simulation(truths, import_seconds=31, budget=9999).measure().rounds().values())
    assert len(ends) > 2
    assert ends <= set(LOOKS)


def test_no_more_is_spent_once_a_slowdown_is_ruled_out():
    run = Simulation(alike(1, ratio=0.95, noise=0.02, seconds=20), budget=9999).measure()
    time = contrasts(run.run, run.cases["case0"])[0].time()
    assert (time.verdict, time.not_slower, time.rounds <= 4) == ("inconclusive", True, True)
    assert not run.run.manifest.notices


def test_settled_cases_stop_and_an_open_one_goes_on():
    run = Simulation({"same": Truth(), "slow": Truth(3.0), "open": Truth(1.05, 0.03)}).measure()
    rounds = run.rounds()
    assert (run.verdict("same"), run.verdict("slow")) == ("same", "slower")
    assert max(rounds["same"], rounds["slow"]) == MIN_ROUNDS
    assert rounds["open"] > 5
    assert not run.run.manifest.notices


@pytest.mark.parametrize("ratio", [1.3, 1 / 1.3])
def test_three_rounds_that_agree_by_luck_do_not_end_a_comparison(ratio):
    class Lucky(Simulation):
        def sample(self, name, env, number):
            self.truths = {name: Truth(ratio if number < MIN_ROUNDS else 1 / ratio, seconds=20)}
            return super().sample(name, env, number)

    assert Lucky(alike(1)).measure().verdict("case0") == "inconclusive"
    steady = Simulation(alike(1, ratio=ratio, seconds=20)).measure()
    assert steady.verdict("case0") == ("slower" if ratio > 1 else "faster")
    assert steady.rounds() == {"case0": MIN_ROUNDS + 1}


def test_a_short_run_narrows_a_settled_interval():
    short, long = (Simulation(alike(1, ratio=1.4, noise=0.03, seconds=s)) for s in (0.1, 8))
    assert short.measure().verdict("case0") == long.measure().verdict("case0") == "slower"
    assert short.rounds()["case0"] > long.rounds()["case0"]


def test_a_larger_threshold_is_content_with_a_wider_interval():
    truths = alike(1, ratio=1.35, noise=0.03, seconds=0.1)
    fine, coarse = (Simulation(truths, threshold=each).measure() for each in (0.05, 0.2))
    assert fine.verdict("case0") == coarse.verdict("case0") == "slower"
    assert fine.rounds()["case0"] > coarse.rounds()["case0"]


def test_without_a_budget_an_open_case_gets_its_rounds_however_long_they_take():
    run = Simulation(alike(2, ratio=1.05, noise=0.1, seconds=1000)).measure()
    assert set(run.rounds().values()) <= {4, 5, 6}


def test_the_worst_looking_get_rounds_first_when_time_is_short():
    truths = alike(8) | {"bad": Truth(1.5), "faster": Truth(0.6), "worst": Truth(3.0)}
    run = Simulation(truths, budget=23 + 15).measure()
    assert (run.verdict("worst"), run.verdict("bad")) == ("slower", "slower")
    second = {visit.samples[0].case for visit in run.run.visits if visit.samples[0].round == 1}
    assert second == {"worst", "bad"}


def test_quick_assures_five_cases_of_a_verdict():
    truths = {f"case{n}": Truth(1 + n, seconds=10) for n in range(9)}
    assert list(Simulation(truths, quick=True).measure().rounds().values()) == [1] * 4 + [3] * 5


def test_quick_has_fewer_and_shorter_rounds():
    truths = alike(1, ratio=1.05, noise=0.1)
    quick, usual = Simulation(truths, quick=True).measure(), Simulation(truths).measure()
    assert quick.rounds()["case0"] == 6 < usual.rounds()["case0"]
    assert quick.seconds_per_side[0] < usual.seconds_per_side[0]


def test_a_failed_side_stops_and_the_others_go_on():
    truths = {"one side": Truth(fails_in="new"), "baseline": Truth(fails_in="old")}
    run = Simulation(truths, envs=("old", "new", "newer")).measure()
    assert run.rounds("new") == {"one side": 1, "baseline": 1}
    assert run.rounds("newer") == run.rounds("old") == {"one side": MIN_ROUNDS, "baseline": 1}


def test_resuming_goes_on_from_the_last_round_with_a_new_budget():
    run = Simulation(alike(2, ratio=3.0), budget=5)
    for rounds in (1, 2, 3):
        run.measure()
        numbers = [sample.round for sample in run.run.samples("case0", "new")]
        assert numbers == list(range(rounds))
    assert run.verdict("case0") == run.verdict("case1") == "slower"
    assert run.measure().seconds == 0


@pytest.mark.parametrize(
    ("imports", "statement", "goes_on"),
    [((1,), (1,), False), ((1,), (1.1, 1.9), True), ((1.1, 1.9), (1,), True)],
)
def test_a_suspect_region_or_slower_imports_keep_a_script_going(imports, statement, goes_on):
    truth = Truth(imports=imports, statement=statement)
    run = Simulation({"script": truth}, quick=True).measure()
    assert run.verdict("script") == "same"
    plain = Simulation({"script": truth}, quick=True)
    plain.measure(satisfied=lambda contrast: contrast.time().verdict == "same")
    assert (run.rounds()["script"] > plain.rounds()["script"]) == goes_on


def test_a_case_that_is_named_only_as_its_job_runs_gets_its_rounds():
    class Naming(Simulation):
        def sample(self, name, env, number):
            self.cases[name] = self.cases[name].model_copy(update={"name": "entry"})
            return super().sample(name, env, number).model_copy(update={"case": "entry"})

    run = Naming(alike(1, ratio=3.0)).measure()
    assert (run.verdict("case0"), len(run.run.visits)) == ("slower", MIN_ROUNDS)


def test_a_rule_of_the_callers_replaces_the_usual_one():
    run = Simulation(alike(1)).measure(satisfied=lambda contrast: len(contrast.rounds) == 7)
    assert run.rounds() == {"case0": 7}


def test_the_same_state_gives_the_same_work():
    run = Simulation(alike(8), budget=1).measure()
    state = RunState(run.run, run.jobs(), Budget(Settings(), 8))
    before = run.run.manifest.model_dump(), list(run.run.visits)
    orders = [list(schedule(state, Random(seed)).items()) for seed in (1, 1, 2)]
    assert orders[0] == orders[1] != orders[2]
    assert sorted(orders[0]) == sorted(orders[2])
    assert (run.run.manifest.model_dump(), run.run.visits) == before


def test_jobs_that_share_imports_stay_together_with_the_long_ones_first():
    truths = {f"case{n}": Truth(group=n % 2, seconds=4**n) for n in range(6)}
    visits = Simulation(truths).measure().run.visits
    assert [visit.samples[0].case[-1] for visit in visits[6:12]] == list("420531")


def contenders(rounds=1, **ratios):
    return [Contender(name, 0, rounds, 1.0, [ratio]) for name, ratio in ratios.items()]


@pytest.mark.parametrize(
    ("seconds", "owed", "chosen"),
    [(100, 0, "abcd"), (12, 0, "bd"), (11.9, 0, "b"), (15, 0, "bcd"), (1, 0, ""), (1, 2, "bd")],
)
def test_triage_takes_the_worst_that_fit_with_their_imports(seconds, owed, chosen):
    assert most_changed(contenders(a=1.0, b=3.0, c=0.5, d=1.3), seconds, 2.0, owed) == set(chosen)


def test_triage_owes_nothing_to_a_case_that_has_its_rounds():
    assert most_changed(contenders(3, a=9.0) + contenders(1, b=1.1), 0, 2.0, 1) == {"b"}


@pytest.mark.parametrize(("dear", "chosen"), [("a", "ab"), ("b", "ac")])
def test_triage_overruns_for_a_dear_case_only_if_it_is_the_worst(dear, chosen):
    found = contenders(a=9.0, b=3.0, c=2.0, d=1.1)
    found = [replace(each, seconds=50.0) if each.name == dear else each for each in found]
    assert most_changed(found, 0, 2.0, 2) == set(chosen)


def test_triage_finishes_the_owed_cases_that_it_began():
    assert most_changed(contenders(1, a=1.6) + contenders(2, b=9.0, c=1.5), 0, 2.0, 2) == {"b", "c"}


def bid(name, chances, worth=1.0, seconds=1.0, key="one"):
    sides = {(name, "old"): seconds / 2, (name, "new"): seconds / 2}
    return Bid(chances, worth, sides, {key: 2.0})


@pytest.mark.parametrize(
    ("seconds", "chosen"), [(100, [1, 0, 2]), (9.5, [1, 0]), (6, [1]), (3, [1]), (2.9, [])]
)
def test_time_goes_to_the_likeliest_verdicts_per_second(seconds, chosen):
    bids = [
        bid("soon", [0.0, 0.9]),
        bid("next", [0.8], worth=2),
        bid("dear", [0.9], seconds=5.0),
        bid("hopeless", [0.01] * 30),
    ]
    assert winners(bids, seconds) == chosen


def test_a_shared_side_or_import_is_paid_for_once():
    alike = [bid("a", [1.0]), bid("a", [0.9]), bid("b", [0.8]), bid("c", [0.7], key="other")]
    assert winners(alike, 6.9) == [0, 1, 2]
    assert winners(alike, 7) == [0, 1, 2, 3]


class Suite(Simulation):
    """One job with a dear total, and cheap tests that are too noisy to settle soon."""

    def __init__(self, total, **settings):
        script = {"imports": (1,), "statement": (1,)}
        tests = {f"test{n}": Truth(1.03, 0.06, 0.1, **script) for n in range(5)}
        super().__init__({"suite": replace(total, **script), **tests}, **settings)
        self.cases["suite"].preparation = "collection"

    def jobs(self):
        return {"suite": JobInfo(list(self.cases.values()), 0)}

    def begin_round(self, work):
        self.seconds += self.import_seconds

    def visit(self, number, work, seconds, wanted, keep):
        if wanted("suite"):
            took = sum(self.truths[name].seconds for name, _ in work["suite"])
            self.seconds += took
            samples = [self.sample(name, env, number) for name, env in work["suite"]]
            keep("suite", Visit(samples=samples, seconds=took))


@pytest.mark.parametrize("seconds", [15, 1000])
def test_a_suites_total_gets_the_rounds_for_its_verdict_before_its_tests(seconds):
    run = Suite(Truth(1.01, 0.015, seconds)).measure()
    assert run.verdict("suite") == "same"
    assert 4 < run.rounds()["suite"] <= 9


def test_a_dear_total_stops_without_hope_or_at_the_budget():
    assert Suite(Truth(1.04, 0.1, 1000)).measure().rounds()["suite"] == 6
    assert Suite(Truth(1.01, 0.015, 15), budget=140).measure().seconds <= 140


def with_slow_processes(ratio, seed, **script):
    simulation = Simulation({"a": Truth(ratio, noise=0.015, slow_share=1 / 7, **script)})
    simulation.random = Random(seed)
    return simulation.measure().verdict("a")


@pytest.mark.parametrize("script", [{}, {"imports": (1,), "statement": (1,)}])
def test_a_slowdown_is_found_though_one_process_in_seven_runs_at_half_speed(script):
    verdicts = [with_slow_processes(1.15, seed, **script) for seed in range(24)]
    assert verdicts.count("slower") >= 21
    assert set(verdicts) <= {"slower", "inconclusive"}
