"""What a reader must know in order to weigh the ratios: warnings, and how the run was set up."""

from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.model.run import Machine, Manifest, Run
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import format_place, format_threshold
from orchestrator.report.wording import sentence

_PROBES = {
    "profile": "The profile",
    "growth": "The search for a leak",
    "ops": "Timing TensorFlow's ops",
    "symbols": "Sampling native code",
}


def warnings(manifest: Manifest, findings: Findings) -> list[str]:
    texts = [sentence(notice) for notice in findings.notices]
    if not manifest.complete:
        texts.insert(
            0,
            "This run is partial: it stopped before every case was settled. "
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
    """One for each probe and reason, however many sides it concerns."""
    envs: dict[tuple[str, str], list[str]] = {}
    for failed in comparison.failed_probes:
        envs.setdefault((failed.probe, failed.reason), []).append(failed.env)
    return [
        f"{_PROBES.get(probe, probe)} gave nothing on {join_words(names)}. {reason}".strip()
        for (probe, reason), names in envs.items()
    ]


def describe_parting(comparison: Comparison) -> str:
    """Nothing, if the sides ran the same statements."""
    parting, statements = comparison.parting, comparison.case.regions
    if parting is None:
        return ""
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
    """Why it has no verdict on time."""
    return sentence(comparison) or describe_parting(comparison) or None


def conditions(run: Run) -> list[str]:
    """Settings that can change the answer, a sentence each."""
    manifest, settings = run.manifest, run.manifest.settings
    sentences = [_cpus(manifest), f"The threshold is {format_threshold(settings.threshold)}."]
    if (lanes := max((visit.lanes for visit in run.visits), default=1)) > 1:
        sentences.insert(1, f"Up to {lanes} cases were measured at once, on separate CPUs.")
    if settings.device == "gpu":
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
