"""The text that helps to judge the ratios: warnings, why a verdict is missing, and the set-up."""

import math

from orchestrator.analysis.conclusion import word_for
from orchestrator.analysis.conditions import (
    BusyMachine,
    Drift,
    OtherBaseline,
    Throttling,
    TrackedValue,
)
from orchestrator.analysis.findings import Comparison, Ending, Findings
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.analysis.verdicts import Obstacle, Timing
from orchestrator.model.run import Machine, Manifest, Run
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import format_place, format_threshold
from orchestrator.report.wording import sentence

_PROBES = {
    "profile": "The profile",
    "import_profile": "The profile of the imports",
    "growth": "The search for a leak",
    "ops": "Timing TensorFlow's ops",
    "symbols": "Sampling native code",
}
_LEFT_TO_CHANCE = "It draws random numbers without a seed, or its number of steps varies."
_OBSTACLES: dict[Obstacle | None, str] = {
    None: "",
    "no_rounds": "No round has measured it on both sides.",
    "few_rounds": "A verdict needs {least} rounds and there {are} {time.rounds}. Raise --budget.",
    "wide": "About {time.rounds_to_settle} rounds would settle it; it has had {time.rounds}. "
    "Raise --budget, or measure it alone with -k.",
    "near_threshold": "It lies too near the threshold to tell. "
    "With --threshold {percent} it would be same.",
    "noisy": "Its rounds differ by about {time.noise:.0%}. "
    "Use a quieter machine, fewer CPUs (--cpus 1), or a larger --threshold.",
    "parted": "Make both sides do the same work.",
    "no_ratio": "Only finite, positive values have a ratio. Report one.",
    "too_short": "It takes under a millisecond, too little to time once. Repeat it in a loop.",
    "paid_once": "Its loss went away when it ran after other tests. So it falls on whichever test "
    "comes first, and counts only for the suite.",
    "overlapped": "A thread sleeps there as long as before. Only the wait for it has changed.",
    "unseen": "Some of its statements never ran. A --window longer than the job runs it whole.",
    "unsteady": "Its steps had not levelled off when it was cut. Raise --window.",
    "unprojected": "It was cut, and cannot be projected. Only its steps have a verdict.",
    "idle": "It did no work that could be timed.",
}


def warnings(manifest: Manifest, findings: Findings) -> list[str]:
    texts = [sentence(notice) for notice in findings.notices]
    if not manifest.complete:
        texts.insert(
            0,
            "This run is partial: it stopped before all its rounds and probes were done. "
            "Repeat the command with --resume and the same --out to finish it.",
        )
    texts += [
        f"{environment.name} could not be built: {environment.failure}"
        for environment in manifest.environments
        if environment.failure and not any(environment.failure in text for text in texts)
    ]
    return list(dict.fromkeys(texts))


def case_warnings(comparison: Comparison) -> list[str]:
    return [*map(sentence, comparison.notices), *probe_warnings(comparison)]


def probe_warnings(comparison: Comparison) -> list[str]:
    """Returns one warning for each failed probe and reason, however many sides it concerns."""
    envs: dict[tuple[str, str], list[str]] = {}
    for failed in comparison.failed_probes:
        envs.setdefault((failed.probe, failed.reason), []).append(failed.env)
    return [
        f"{_PROBES.get(probe, probe)} gave nothing on {join_words(names)}. {reason}".strip()
        for (probe, reason), names in envs.items()
    ]


@sentence.register
def _other_baseline(found: OtherBaseline) -> str:
    return (
        f"These rounds were measured with {found.measured_with} as the baseline, which decided how "
        "many there are and what was profiled. If a verdict or a cause is missing, compare those "
        "two sides directly."
    )


@sentence.register
def _busy(found: BusyMachine) -> str:
    return (
        f"The machine was busy: other programs kept {found.load:.1f} of the measuring CPUs "
        "occupied. Pairing allows for that, but intervals are wider, and a multi-threaded case had "
        "fewer CPUs than it seems. Close other programs, or measure on an idle machine."
    )


@sentence.register
def _throttled(found: Throttling) -> str:
    return (
        f"A CPU quota throttled the machine for {found.seconds:.1f} s of the timing. "
        "Give --cpus a number within the container's quota, or raise the quota."
    )


@sentence.register
def _drifts(found: Drift) -> str:
    return (
        f"Its time drifts as it runs in {found.env}: late calls take {found.factor:.2f}× as long "
        "as early ones. Both sides were compared after the same number of calls, but the ratio "
        "depends on that number. To time a fixed amount of work, set `number`, or use a script."
    )


@sentence.register
def _tracked(found: TrackedValue) -> str:
    return f"It tracks a value ({found.unit}); as in asv, more is worse."


@sentence.register
def _to_settle(time: Timing) -> str:
    if word_for(time) == "not slower":
        return (
            f"A slowdown of {format_threshold(time.threshold)} or more is ruled out. "
            "Whether it is the same or faster is left open."
        )
    if time.may_be_chance and time.obstacle == "noisy":
        return f"Its rounds disagree. {_LEFT_TO_CHANCE} Seed it, or make its work fixed."
    are, percent = "is" if time.rounds == 1 else "are", math.ceil(100 * time.threshold_to_settle)
    return _OBSTACLES[time.obstacle].format(time=time, least=MIN_ROUNDS, are=are, percent=percent)


@sentence.register
def _why_it_ended(ending: Ending) -> str:
    if ending.is_on_both and ending.baseline_reason not in ("", ending.reason):
        return f"{ending.reason} (on {ending.env}). The baseline's error: {ending.baseline_reason}"
    return f"The environment was not built. {ending.reason}" if ending.unbuilt else ending.reason


@sentence.register
def _why_not_timed(comparison: Comparison) -> str:
    if ending := comparison.ending:
        where = "" if ending.env == comparison.env else f"In the baseline, {ending.env}: "
        return where + sentence(ending)
    return "It measures memory, not time." if comparison.case.metric == "memory" else ""


def describe_parting(comparison: Comparison) -> str:
    """Returns a sentence on how the two sides did different work, or "" if they did the same."""
    parting, statements = comparison.parting, comparison.case.regions
    if parting is None:
        return ""
    if parting.crash:
        what = f"on {parting.stopped}, {parting.crash.rstrip('.')}"
        return f"The sides did not do the same work: {what}."
    last = statements[parting.region]
    what = f"{parting.stopped} stopped short in {format_place(last)}"
    if parting.exit_line:
        exited = format_place(last) if last.cell else f"line {parting.exit_line}"
        what = f"{parting.stopped} exited at {exited}"
    if parting.missed is not None:
        what += f", and never ran {format_place(statements[parting.missed])}"
    else:
        what += ", where the other went on"
    return f"The sides did not run the same statements: {what}."


def reason_of(comparison: Comparison) -> str | None:
    """Returns a sentence on why the comparison has no verdict on time, or None.

    The reason may be that a side failed or was skipped, that the sides did different work, or that
    the case measures only memory.
    """
    return sentence(comparison) or describe_parting(comparison) or None


def conditions(run: Run) -> list[str]:
    """Returns a sentence for each setting of the run that can affect its results."""
    manifest, settings = run.manifest, run.manifest.settings
    sentences = [_cpus(manifest), f"The threshold is {format_threshold(settings.threshold)}."]
    if (lanes := max((visit.lanes for visit in run.visits), default=1)) > 1:
        sentences.insert(1, f"Up to {lanes} cases were measured at once, on separate CPUs.")
    if any(machine.gpus for machine in manifest.machines):
        sentences.append("GPUs were visible to every side.")
    if settings.compat_v1:
        sentences.append(
            "With --compat-v1, tensorflow was bound to tensorflow.compat.v1, "
            "with v2 behaviour off, on every side."
        )
    if settings.quick:
        sentences.append("With --quick, intervals are wider but as valid.")
    if manifest.shard:
        sentences.append(f"This is shard {manifest.shard.index} of {manifest.shard.count}.")
    if any(case.self_timed for case in manifest.cases):
        sentences.append("Self-reported cases give their own figure, whose unit is unknown.")
    if not settings.include_source:
        sentences.append("The workload's source was left out on request.")
    return [text for text in sentences if text]


def describe_machine(machine: Machine) -> str:
    gpus = f"GPU: {join_words(machine.gpus)}" if machine.gpus else "no GPU used"
    inherited = " ".join(f"{name}={value}" for name, value in machine.variables.items())
    return (
        f"{machine.os}, {machine.architecture}; {machine.cpu}, {plural(machine.cores, 'core')}, "
        f"{machine.memory_gb:.0f} GB; {gpus}"
    ) + (f"; every side inherited {inherited}" if inherited else "")


def _cpus(manifest: Manifest) -> str:
    counts = sorted({case.cpus for case in manifest.cases if case.cpus})
    if not counts:
        return ""
    if len(counts) == 1:
        cpus = "single CPU" if counts == [1] else f"{counts[0]} CPUs"
        return f"Every side ran on the same {cpus}."
    return f"Cases ran on {' or '.join(map(str, counts))} CPUs, the same for every side."
