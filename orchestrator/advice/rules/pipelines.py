"""The steps of tf.data pipelines, linked through chains, names, parameters and returns."""

import re
from collections.abc import Callable, Iterator

from orchestrator.advice.program import Program
from orchestrator.advice.repetition import routes_to
from orchestrator.advice.values import Call, External, Instance, Item, Loop, Parameter, Value

# Steps that hand each element on as it is.
PASSING = frozenset(
    {"shuffle", "repeat", "cache", "prefetch", "take", "skip", "shard", "with_options"}
    | {"concatenate", "ignore_errors", "snapshot"}
)
BATCHING = frozenset({"batch", "padded_batch", "ragged_batch", "bucket_by_sequence_length"})
_STEPS = (
    PASSING
    | BATCHING
    | {"map", "filter", "flat_map", "interleave", "unbatch", "window", "apply", "enumerate"}
    | {"scan", "unique", "take_while", "group_by_window", "rebatch"}
)
# Taken together with `map`, these belong to no other common library.
_TELLING = BATCHING | {"prefetch", "interleave", "unbatch"}
_SOURCE = re.compile(
    r"tensorflow\.(contrib\.)?data\..*|tensorflow\.python\.data\..*|tensorflow_datasets\.load"
    r"|keras\..*dataset_from_\w+|tensorflow_io\..*Dataset.*"
)
_OTHER_LIBRARIES = frozenset(
    {"pandas", "datasets", "grain", "ray", "torchdata", "torch", "webdataset", "pyspark", "dask"}
    | {"multiprocessing", "concurrent", "mindspore", "polars", "apache_beam"}
)
_DATASET_NAME = re.compile(r"(^|_)(dataset|ds)(_|$)")


class Pipelines:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._before: dict[Call, list[Call]] = {}
        self._after: dict[Call, list[Call]] = {}
        steps = [
            call
            for call in program.calls
            if call.name in _STEPS
            and call.receiver
            and not (program.callees(call) or program.names(call))
        ]
        for step in steps:
            self._before[step] = self.steps_giving(step.receiver or step)
            for earlier in self._before[step]:
                self._after.setdefault(earlier, []).append(step)
        self.maps = [step for step in steps if step.name == "map" and self._is_tf_data(step)]

    def steps_giving(self, value: Value) -> list[Call]:
        return [
            origin
            for origin in self._program.origins(value)
            if isinstance(origin, Call) and origin.name in _STEPS and origin.receiver
        ]

    def upstream(self, step: Call, through: Callable[[Call], bool] = bool) -> list[Call]:
        return _walk(self._before, step, through)

    def downstream(self, step: Call, through: Callable[[Call], bool] = bool) -> list[Call]:
        """Later steps, nearest first. One that fails `through` is included, and ends its branch."""
        return _walk(self._after, step, through)

    def surely_fed_by(self, step: Call, later: Call) -> bool:
        """A helper that many files' pipelines pass through seems to join each to all the others."""
        if later.function.module is step.function.module:
            return True
        return all(
            len({earlier.function.module for earlier in self._before.get(each, ())}) < 3
            for each in (later, *self.upstream(later))
        )

    def sources(self, step: Call) -> Iterator[Value]:
        """What the pipeline starts from."""
        for each in (step, *self.upstream(step)):
            for origin in self._program.origins(each.receiver or each):
                if origin not in self._before:
                    yield self._container(self._container(origin))

    def _container(self, value: Value) -> Value:
        """`tfds.load` gives a dictionary or a tuple of datasets, perhaps inside another tuple."""
        outer = self._program.origins(value.base) if isinstance(value, Item) else ()
        return outer[0] if outer else value

    def is_rebuilt_by(self, step: Call, loop: Loop) -> bool:
        routes = routes_to(self._program, step, rule="")
        return any(loop.encloses(route.loop) for route in routes)

    def reads_published_records(self, step: Call) -> bool:
        """Whether the step gets a catalogue's records as they come, with fields we cannot see."""
        names = (name for source in self.sources(step) for name in self._names(source))
        mapped_before = any(earlier.name == "map" for earlier in self.upstream(step))
        return not mapped_before and "tensorflow_datasets.load" in names

    def _is_tf_data(self, step: Call) -> bool:
        sources = list(self.sources(step))
        names = [name for source in sources for name in self._names(source)]
        if any(map(_SOURCE.fullmatch, names)):
            return True
        if any(name.partition(".")[0] in _OTHER_LIBRARIES for name in names):
            return False
        # The source is not among the given files, so the steps around it must tell.
        module = step.function.module
        if not module.imports & {"tensorflow", "tensorflow_datasets"}:
            return False
        if any(isinstance(source, Instance) for source in sources):
            return False
        if step.keywords.keys() - {"map_func", "num_parallel_calls", "deterministic", "name"}:
            return False
        around = (*self.upstream(step), *self.downstream(step))
        if "num_parallel_calls" in step.keywords or any(s.name in _TELLING for s in around):
            return True
        return not module.imports & _OTHER_LIBRARIES and (
            any(other.name in ("repeat", "cache", "shuffle") for other in around)
            or any(isinstance(s, Parameter) and _DATASET_NAME.search(s.name) for s in sources)
        )

    def _names(self, source: Value) -> list[str]:
        if isinstance(source, Parameter) and source.annotation:
            kinds = self._program.origins(source.annotation)
            return [kind.dotted for kind in kinds if isinstance(kind, External)]
        if isinstance(source, Instance):
            bases = self._program.ancestry(source.of)
            return [base.dotted for base in bases if isinstance(base, External)]
        if not isinstance(source, Call):
            return []
        if source.name == "as_dataset":
            return ["tensorflow_datasets.load"]
        return self._program.names(source)


def _walk(
    edges: dict[Call, list[Call]], start: Call, through: Callable[[Call], bool]
) -> list[Call]:
    found, seen = [start], {start}
    for step in found:
        if step is start or through(step):
            fresh = [other for other in edges.get(step, ()) if other not in seen]
            seen.update(fresh)
            found += fresh
    return found[1:]
