"""Works out on which device each side of a comparison ran."""

from collections.abc import Iterable, Sequence

from orchestrator.model.device import DeviceUse
from orchestrator.model.records import Record
from orchestrator.model.run import Run
from orchestrator.model.sample import Sample


class Devices(Record):
    """The GPUs that the two sides of a comparison used. A side without any ran on the CPU."""

    baseline: list[str] = []
    env: list[str] = []
    lost_gpu: bool = False  # the baseline used one, and the other side was seen to use none
    reason: str = ""  # for that, in the words of its library


def used_gpu(samples: Iterable[Sample]) -> bool:
    return any(sample.device and sample.device.gpus for sample in samples)


def compare_devices(run: Run, baseline: Sequence[Sample], env: Sequence[Sample]) -> Devices:
    """Returns the devices of two sides, from their samples of the same rounds."""
    ours, theirs = _use(run, baseline), _use(run, env)
    lost = bool(ours and ours.gpus and theirs and not theirs.gpus)
    return Devices(
        baseline=ours.gpus if ours else [],
        env=theirs.gpus if theirs else [],
        lost_gpu=lost,
        reason=theirs.reason if theirs and lost else "",
    )


def _use(run: Run, samples: Sequence[Sample]) -> DeviceUse | None:
    """Returns what a side used, or None if it was not observed. One round on a GPU counts."""
    seen = [sample.device for sample in samples if sample.device]
    if not seen and run.manifest.settings.device == "gpu":  # an earlier release only checked that
        return DeviceUse(gpus=run.manifest.machines[-1].gpus)
    return max(seen, key=lambda use: (len(use.gpus), bool(use.reason)), default=None)
