"""Builds a side's variant from its specification, and the description that a run stores of it."""

from pathlib import Path

from orchestrator.environments.spec import Spec
from orchestrator.model.environment import Environment, EnvironmentRecord
from orchestrator.model.run import Settings
from orchestrator.model.variant import Intervention, Variant


def planned_variant(spec: Spec, settings: Settings, tree: Path | None = None) -> Variant[Spec]:
    interventions = [Intervention.variable(*item) for item in spec.variables.items()]
    if settings.compat_v1:
        interventions.append(Intervention(kind="compat-v1"))
    return Variant(spec.name, spec, tree, tuple(interventions), spec.checkout)


def record_of(variant: Variant[Environment]) -> EnvironmentRecord:
    own = {
        "name": variant.name,
        "variables": variant.variables,
        "interventions": variant.worker_interventions,
        "revision": variant.checkout.revision if variant.checkout else "",
    }
    return variant.environment.record.model_copy(update=own)
