"""Loads a saved model through the module that was written for it, and lists its inputs."""

from typing import Optional

from ..benchmarks import asv_format
from ..channel import Channel
from ..probes import Probe
from ..protocol import AsvTask, ModelInputs


def serve(channel: Channel, task: AsvTask, probe: Optional[Probe]) -> ModelInputs:
    return {"inputs": asv_format.load(task).describe()}
