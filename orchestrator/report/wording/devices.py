"""Says on which device the sides ran, and that a side lost its GPU."""

from collections import Counter
from collections.abc import Sequence

from pydantic import JsonValue

from orchestrator.analysis.devices import Devices
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.model.run import Manifest
from orchestrator.phrases import join_words, plural
from orchestrator.report.wording import as_json

WHY_ON_THE_CPU = (
    "This side did not use the GPU. Check that its build has GPU support, and that its CUDA "
    "libraries suit the driver."
)


def device_of_run(findings: Findings) -> str:
    """Returns "gpu" if any side of any case used one, and "cpu" otherwise."""
    seen = (each.devices for each in findings.comparisons if each.devices)
    return "gpu" if any(each.baseline or each.env for each in seen) else "cpu"


def describe_devices(manifest: Manifest, findings: Findings) -> str:
    """Returns the text that names the run's devices, or "" if nothing was measured."""
    baseline = manifest.baseline.name
    by_side: dict[str, dict[str, list[str]]] = {}  # the GPUs, by environment and then by case
    for each in findings.comparisons:
        if each.devices:
            by_side.setdefault(baseline, {})[each.case.name] = each.devices.baseline
            by_side.setdefault(each.env, {})[each.case.name] = each.devices.env
    if not by_side:
        return ""
    if device_of_run(findings) == "cpu":
        return f"CPU.{_why_no_gpu(manifest)}"
    by_device: dict[str, list[str]] = {}
    for env, cases in by_side.items():
        by_device.setdefault(_device(list(cases.values())), []).append(env)
    if len(by_device) == 1:
        return f"{next(iter(by_device))}."
    return " ".join(f"On {join_words(envs)}: {device}." for device, envs in by_device.items())


def describe_lost_gpu(lost: Sequence[Comparison], baseline: str) -> str:
    first = lost[0]
    cases = len({each.case.name for each in lost if each.env == first.env})
    which = first.case.name if cases == 1 else plural(cases, "case")
    return f"{which} lost the GPU on {first.env}: only {baseline} used it."


def describe_reason(comparison: Comparison) -> str:
    reason = comparison.devices.reason if comparison.devices else ""
    return f'{comparison.env} printed: "{reason}"' if reason else ""


@as_json.register
def _as_json(devices: Devices) -> dict[str, JsonValue]:
    return {
        "baseline": "gpu" if devices.baseline else "cpu",
        "env": "gpu" if devices.env else "cpu",
        "baseline_gpus": [*devices.baseline],
        "gpus": [*devices.env],
        "lost_gpu": devices.lost_gpu,
        "reason": devices.reason or None,
    }


def _device(by_case: Sequence[list[str]]) -> str:
    """Returns a phrase such as "GPU (2 × NVIDIA H100)", given the GPUs that each case used."""
    on_gpu = [gpus for gpus in by_case if gpus]
    if not on_gpu:
        return "CPU"
    counts = Counter(sorted(on_gpu, key=len)[-1])
    names = join_words(name if n == 1 else f"{n} × {name}" for name, n in counts.items())
    if len(on_gpu) == len(by_case):
        return f"GPU ({names})"
    return f"GPU ({names}) in {len(on_gpu):,} of {len(by_case):,} cases, and CPU in the rest"


def _why_no_gpu(manifest: Manifest) -> str:
    if any(machine.os.startswith("Darwin") for machine in manifest.machines):
        return " Use of Apple's GPU would not be seen."
    if any(machine.gpus for machine in manifest.machines):
        return " No side used the machine's GPU."
    return " Any GPU was hidden." if manifest.settings.device == "cpu" else ""
