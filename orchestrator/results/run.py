"""A run in memory: the input of every analysis and every rendering."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from orchestrator.results.diagnosis import Diagnosis
from orchestrator.results.manifest import Manifest
from orchestrator.results.samples import Sample, Visit


@dataclass
class Run:
    manifest: Manifest
    visits: list[Visit] = field(default_factory=list)
    # By (case, environment). A stored run reads each one from disk when it is asked for.
    diagnoses: Mapping[tuple[str, str], Diagnosis] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)  # by path under `sources/`

    def __post_init__(self) -> None:
        self._by_side: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for visit in self.visits:
            self._index(visit)

    def add(self, visit: Visit) -> None:
        self.visits.append(visit)
        self._index(visit)

    def samples(self, case: str, env: str) -> list[Sample]:
        """In order of rounds, whatever their status."""
        return self._by_side.get((case, env), [])

    def _index(self, visit: Visit) -> None:
        for sample in visit.samples:
            self._by_side[sample.case, sample.env].append(sample)
