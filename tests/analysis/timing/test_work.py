"""How few rounds may settle a program, and how often that is wrong, by the real stopping rule."""

import itertools
from datetime import UTC, datetime
from random import Random

import pytest

from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.intervals import LOOKS, MIN_ROUNDS
from orchestrator.measure.scheduling.stopping import is_open, is_settled
from orchestrator.model.case import Case, Region
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.profile import Profile, Section
from orchestrator.model.run import Machine, Manifest, Run, Settings
from orchestrator.model.sample import RegionSample, Sample, Visit
from orchestrator.model.steps import Steps, Unit

CASE = Case(name="job", workload="job", kind="script", regions=[Region(line=1, end_line=1)])
EPOCHS = Unit(key="epochs", kind="loop", file="job.py", line=1)
SIDES = ("old", "new")


def execution(seconds, cpu=None, steps=None, **rest):
    region = RegionSample(index=0, wall=seconds, cpu=seconds if cpu is None else cpu)
    counted = steps and Steps(unit=EPOCHS, count=steps, done=[], wall=[], cpu=[])
    return {"regions": [region], "steps": counted, "seeds": 0, **rest}


def run_of(*rounds):
    manifest = Manifest(
        verdiff="0",
        created=datetime(2020, 1, 1, tzinfo=UTC),
        settings=Settings(),
        machines=[Machine(id="m", os="", architecture="", cpu="", cores=1, memory_gb=1)],
        environments=[EnvironmentRecord(name=env) for env in SIDES],
        workloads=[],
        cases=[CASE],
    )
    run = Run(manifest)
    for pair in rounds:
        add_round(run, pair)
    return run


def add_round(run, pair):
    number = len(run.visits)
    sides = zip(SIDES, pair, strict=True)
    run.add(Visit(samples=[Sample(case="job", env=e, round=number, **each) for e, each in sides]))


def time_of(run):
    return contrasts(run, CASE)[0].time()


def add_profiles(run, pair):
    for env, each in zip(SIDES, pair, strict=True):
        profile = Profile(calls=1, sections=[Section(watched=int(each["regions"][0].wall * 1e9))])
        run.diagnoses.add(Diagnosis(case="job", env=env, records={"profile": profile}))


def measured(draw, most=LOOKS[3]):
    run = run_of()
    for is_profiled in (False, True):
        while is_open(contrasts(run, CASE)[0], is_settled, most):
            add_round(run, map(draw, SIDES))
        if not is_profiled:
            add_profiles(run, map(draw, SIDES))
    return time_of(run)


def test_one_round_settles_a_large_slowdown_of_the_same_work():
    time = measured(
        lambda env: execution(1 if env == "old" else 8, steps=10, has_unseeded_model=True)
    )
    assert (time.verdict, time.rounds) == ("slower", 1)
    assert 2 < time.low < 8 < time.high


@pytest.mark.parametrize(
    "new",
    [
        execution(3, steps=10),
        execution(8, steps=10, is_unseeded=True),
        execution(8, steps=10, seeds=1),
        execution(8, steps=10, seeds=None),
        execution(8, steps=80),
        execution(8, steps=10, cpu=1),
        execution(8, steps=10, children_cpu=7),
        execution(1 / 8, steps=10),  # the baseline goes first, and may have met a cold cache
    ],
)
def test_one_round_settles_nothing_else(new):
    assert time_of(run_of((execution(1, steps=10), new))).obstacle == "few_rounds"


@pytest.mark.parametrize(("profiled", "verdict"), [(5, "slower"), (1.1, "inconclusive")])
def test_the_profiled_executions_can_take_that_verdict_back(profiled, verdict):
    run = run_of((execution(1), execution(8)))
    add_profiles(run, (execution(1), execution(profiled)))
    assert time_of(run).verdict == verdict


@pytest.mark.parametrize(("profiled", "verdict"), [((6, 22), "slower"), ((1, 3), "inconclusive")])
def test_a_profile_with_a_smaller_ratio_must_show_the_lost_seconds(profiled, verdict):
    run = run_of((execution(1), execution(22)))
    add_profiles(run, map(execution, profiled))
    assert time_of(run).verdict == verdict


def at_two_speeds(random):
    return execution(random.lognormvariate(0, 0.15) * (2 if random.random() < 1 / 7 else 1))


def stopping_early(random):
    epochs = random.randint(1, 12)
    return execution(epochs * random.lognormvariate(0, 0.03), steps=epochs, is_unseeded=True)


def fitting(random):
    return stopping_early(random) | {"is_unseeded": False, "has_unseeded_model": True}


def on_a_coin(random):
    epochs = random.choice([2, 20])
    return execution(epochs * random.lognormvariate(0, 0.03), steps=epochs, is_unseeded=True)


def in_a_solver(random):
    """Its iterations are a library's, and are not counted."""
    return execution(random.randint(1, 12) * random.lognormvariate(0, 0.03), is_unseeded=True)


def test_a_process_at_half_speed_seldom_passes_for_a_large_change():
    random = Random(0)
    times = (measured(lambda env: at_two_speeds(random), MIN_ROUNDS) for _ in range(600))
    assert sum(time.changed and time.rounds < MIN_ROUNDS for time in times) <= 2


@pytest.mark.parametrize("draw", [stopping_early, fitting, on_a_coin, in_a_solver])
def test_work_that_varies_by_itself_is_seldom_called_a_change(draw):
    random = Random(0)
    assert sum(measured(lambda env: draw(random)).changed for _ in range(300)) <= 1


def test_unseeded_work_of_fixed_length_is_settled_as_soon_as_any():
    random = Random(0)

    def draw(env):
        seconds = (1 if env == "old" else 1.5) * random.lognormvariate(0, 0.01)
        return execution(seconds, steps=50, is_unseeded=True)

    time = measured(draw)
    assert (time.verdict, time.rounds) == ("slower", MIN_ROUNDS)


@pytest.mark.parametrize(
    ("ratio", "started_processes", "verdict"),
    [(1.065, False, "slower"), (1.065, True, "inconclusive"), (1.15, True, "slower")],
)
def test_a_change_that_shared_code_could_fake_is_not_claimed(ratio, started_processes, verdict):
    sides = [execution(seconds, started_processes=started_processes) for seconds in (1, ratio)]
    assert time_of(run_of(*[sides] * 9)).verdict == verdict


@pytest.mark.parametrize(("planned", "verdict"), [(100, "faster"), (3200, "inconclusive")])
def test_a_fit_that_takes_fewer_steps_by_plan_did_not_stop_by_chance(planned, verdict):
    def fit(seconds, count, total):
        unit = Unit(key="fit", kind="fit", file="job.py", line=1, total=total)
        steps = Steps(unit=unit, count=count, done=[], wall=[], cpu=[])
        return execution(seconds, has_unseeded_model=True) | {"steps": steps}

    rounds = [(fit(4 + n / 20, 3200, 3200), fit(2, 100, planned)) for n in range(LOOKS[1])]
    assert time_of(run_of(*rounds)).verdict == verdict


def in_turns(seconds, most=LOOKS[3]):
    """Measures a script whose later rounds take turns. `seconds` is told the side, and whether."""
    rounds = itertools.count()

    def draw(env):
        sliced = next(rounds) >= len(SIDES)
        return execution(seconds(env, sliced), sliced=sliced)

    return measured(draw, most)


def noisy(random, ratio, spread_in_turns=0.01):
    def seconds(env, sliced):
        noise = random.lognormvariate(0, spread_in_turns if sliced else 0.1)
        return (1 if env == "old" else ratio) * noise

    return seconds


def test_one_round_in_turns_gives_the_size_of_a_large_change():
    random = Random(0)
    times = [in_turns(noisy(random, 3)) for _ in range(50)]
    assert sum(time.worse and time.rounds == 2 for time in times) >= 45
    assert all(time.low < 3 < time.high and abs(time.ratio - 3) < 0.15 for time in times)


def test_a_few_rounds_in_turns_rule_out_a_change():
    random = Random(0)
    times = [in_turns(noisy(random, 1)) for _ in range(50)]
    assert sum(time.not_slower and time.rounds <= LOOKS[1] for time in times) >= 40


def test_a_script_that_is_noisy_in_turns_too_is_seldom_called_changed():
    random = Random(0)
    assert sum(in_turns(noisy(random, 1, 0.06)).changed for _ in range(300)) <= 1


def test_a_process_at_half_speed_seldom_passes_for_a_large_change_in_turns():
    random = Random(0)

    def seconds(env, sliced):
        return noisy(random, 1)(env, sliced) * (2 if random.random() < 1 / 7 else 1)

    times = (in_turns(seconds, MIN_ROUNDS) for _ in range(600))
    assert sum(time.changed and time.rounds < MIN_ROUNDS for time in times) <= 2


def test_a_round_in_turns_counts_like_any_other_once_turns_are_given_up():
    rounds = [(execution(1), execution(3))] * 3
    rounds[1] = execution(1, sliced=True), execution(2.1, sliced=True)
    assert time_of(run_of(*rounds)).ratio == pytest.approx(2.7)


@pytest.mark.parametrize("spread", [0.02, 0.07])
def test_a_slowdown_is_found_among_processes_of_two_speeds(spread):
    random = Random(0)

    def draw(env):
        speed = random.lognormvariate(0, spread) * (2 if random.random() < 1 / 7 else 1)
        return execution(speed * (1 if env == "old" else 1.15))

    assert sum(measured(draw, LOOKS[-1]).worse for _ in range(24)) >= 21
