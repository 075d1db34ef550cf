"""The three rules about `Dataset.map`, and the code that follows a tf.data pipeline's steps."""

import re
from collections.abc import Callable, Iterator

from orchestrator.advice.finding import ChainStep, Hit
from orchestrator.advice.program import Program
from orchestrator.advice.repetition import routes_to, step_at
from orchestrator.advice.rules.mapped import inspect_map
from orchestrator.advice.values import Call, Constant, Instance, Item, Loop, Parameter, Value

# Steps that hand each element on as it is.
_PASSING = frozenset(
    {"shuffle", "repeat", "cache", "prefetch", "take", "skip", "shard", "with_options"}
    | {"concatenate", "ignore_errors", "snapshot"}
)
_BATCHING = frozenset({"batch", "padded_batch", "ragged_batch", "bucket_by_sequence_length"})
_STEPS = (
    _PASSING
    | _BATCHING
    | {"map", "filter", "flat_map", "interleave", "unbatch", "window", "apply", "enumerate"}
    | {"scan", "unique", "take_while", "group_by_window", "rebatch"}
)
# Taken together with `map`, these belong to no other common library.
_TELLING = _BATCHING | {"prefetch", "interleave", "unbatch"}
_SOURCE = re.compile(
    r"tensorflow\.(contrib\.)?data\..*|tensorflow\.python\.data\..*|tensorflow_datasets\.load"
    r"|keras\..*dataset_from_\w+|tensorflow_io\..*Dataset.*"
)
_OTHER_LIBRARIES = frozenset(
    {"pandas", "datasets", "grain", "ray", "torchdata", "torch", "webdataset", "pyspark", "dask"}
    | {"multiprocessing", "concurrent", "mindspore", "polars", "apache_beam"}
)
_DATASET_NAME = re.compile(r"(^|_)(dataset|ds)(_|$)")
_ITERATING = frozenset({"enumerate", "tqdm", "iter", "zip", "as_numpy_iterator", "as_numpy"})


class _Pipelines:
    """The steps of a program's tf.data pipelines, each linked to those before and after it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._before: dict[Call, list[Call]] = {}
        self._after: dict[Call, list[Call]] = {}
        steps = [
            call
            for call in program.calls
            if call.name in _STEPS
            and call.receiver
            and not (program.functions(call.callee) or program.names(call.callee))
        ]
        for step in steps:
            self._before[step] = self._steps_giving(step.receiver or step)
            for earlier in self._before[step]:
                self._after.setdefault(earlier, []).append(step)
        self.maps = [step for step in steps if step.name == "map" and self._is_tf_data(step)]

    def _steps_giving(self, value: Value) -> list[Call]:
        return [
            origin
            for origin in self._program.origins(value)
            if isinstance(origin, Call) and origin.name in _STEPS and origin.receiver
        ]

    def upstream(self, step: Call, through: Callable[[Call], bool] = bool) -> list[Call]:
        return _walk(self._before, step, through)

    def downstream(self, step: Call, through: Callable[[Call], bool] = bool) -> list[Call]:
        """Returns the steps that follow `step` in a tf.data pipeline, nearest first.

        A step for which `through` returns False is included, but the steps after it are not.
        """
        return _walk(self._after, step, through)

    def surely_fed_by(self, step: Call, later: Call) -> bool:
        """Returns whether the data from one pipeline step certainly reaches the `later` step.

        If the pipelines of many files pass through one helper function, each pipeline seems to feed
        all the others. Such a connection does not count.
        """
        if later.function.module is step.function.module:
            return True
        return all(
            len({earlier.function.module for earlier in self._before.get(each, ())}) < 3
            for each in (later, *self.upstream(later))
        )

    def _sources(self, step: Call) -> Iterator[Value]:
        """Yields the sources, such as a `TFRecordDataset`, of the pipeline that contains `step`."""
        for each in (step, *self.upstream(step)):
            for origin in self._program.origins(each.receiver or each):
                if origin not in self._before:
                    yield self._container(self._container(origin))

    def _container(self, value: Value) -> Value:
        """Returns the dictionary or tuple that a value was taken from, or else the value itself.

        `tfds.load` gives its datasets in such a container, perhaps inside another tuple.
        """
        outer = self._program.origins(value.base) if isinstance(value, Item) else ()
        return outer[0] if outer else value

    def made_outside(self, data: Value | None, loop: Loop | None) -> list[Call]:
        """Returns the steps of the pipeline that produces `data`, except those built inside `loop`.

        A step that the loop builds would lose its cache on each pass. If `loop` is None, only the
        last steps of the pipeline are returned.
        """
        last = self._steps_giving(data) if data else []
        if loop is None:
            return last
        return [
            step
            for end in last
            for step in (end, *self.upstream(end))
            if not any(loop.encloses(r.loop) for r in routes_to(self._program, step, rule=""))
        ]

    def reads_published_records(self, step: Call) -> bool:
        """Returns whether a pipeline step's elements come from `tfds.load`, with no earlier map.

        The source code does not show which fields such elements have.
        """
        names = (name for source in self._sources(step) for name in self._names(source))
        mapped_before = any(earlier.name == "map" for earlier in self.upstream(step))
        return not mapped_before and "tensorflow_datasets.load" in names

    def _is_tf_data(self, step: Call) -> bool:
        sources = list(self._sources(step))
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
            return self._program.names(source.annotation)
        if isinstance(source, Instance):
            return self._program.base_names(source.of)
        if not isinstance(source, Call):
            return []
        if source.name == "as_dataset":
            return ["tensorflow_datasets.load"]
        return self._program.names(source.callee)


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


def map_not_parallel(program: Program, rule: str) -> Iterator[Hit]:
    for step in _Pipelines(program).maps:
        calls = step.argument(1, "num_parallel_calls")
        serial = calls is None or (isinstance(calls, Constant) and calls.value is None)
        if serial and None not in step.keywords and not inspect_map(program, step).only_selects:
            yield Hit(
                step,
                "Dataset.map has no num_parallel_calls, so it handles one element at a time.",
                "Pass num_parallel_calls=tf.data.AUTOTUNE (tf.data.experimental.AUTOTUNE "
                "before 2.4). The order of the elements stays the same.",
            )


def map_before_batch(program: Program, rule: str) -> Iterator[Hit]:
    pipelines = _Pipelines(program)

    def can_follow_batch(step: Call) -> bool:
        if step.name == "map":
            return not inspect_map(program, step).needs_single_elements
        return step.name in _PASSING

    for step in pipelines.maps:
        later = pipelines.downstream(step, can_follow_batch)
        batches = (other for other in later if other.name == "batch")
        batch = next((other for other in batches if pipelines.surely_fed_by(step, other)), None)
        if batch is None or _is_one(batch.argument(0, "batch_size")):
            continue
        mapped = inspect_map(program, step)
        earlier = pipelines.upstream(step, lambda other: other.name != "unbatch")
        if mapped.needs_single_elements or any(other.name in _BATCHING for other in earlier):
            continue
        # A shared helper batches many pipelines; with the function unseen too, little is known.
        if mapped.unseen and batch.function is not step.function:
            continue
        # The fields that it drops may be ones of varying length, which cannot be batched.
        if mapped.only_selects or (mapped.picks_fields and pipelines.reads_published_records(step)):
            continue
        parses = any(name.endswith("parse_single_example") for name in mapped.calls)
        yield Hit(
            step,
            "Dataset.map comes before batch, so its function is called once for every element "
            "and not once for every batch.",
            "Batch first, then map. The mapped function must then take a batch dimension"
            + (": use tf.io.parse_example for parse_single_example." if parses else "."),
            [step_at(batch, "batched here")] if batch.statement != step.statement else [],
        )


def missing_cache(program: Program, rule: str) -> Iterator[Hit]:
    pipelines = _Pipelines(program)
    epochs = _consumed_each_epoch(program, pipelines, rule) if pipelines.maps else {}
    for step in pipelines.maps:
        mapped = inspect_map(program, step)
        if not (mapped.costly_call and mapped.deterministic):
            continue
        earlier, later = pipelines.upstream(step), pipelines.downstream(step)
        if any(other.name in ("cache", "snapshot") for other in later):
            continue
        # A cache after a random step would freeze its first draw.
        with_function = [other for other in earlier if other.name in ("map", "flat_map")]
        if not all(_repeats_exactly(program, other) for other in with_function):
            continue
        later = [other for other in later if pipelines.surely_fed_by(step, other)]
        reasons = [step_at(s, "repeated here") for s in (*later, *earlier) if _repeats(program, s)]
        reasons += [epochs[other] for other in (step, *later) if other in epochs]
        if reasons:
            yield Hit(
                step,
                f"This map calls {mapped.costly_call} and gives the same result every epoch, "
                "but nothing caches it, so every epoch pays for it again.",
                "Add .cache() after this map, or .cache(filename) if the result does not fit in "
                "memory. Keep shuffle, repeat and random maps after the cache.",
                reasons[:1],
            )


def _repeats_exactly(program: Program, step: Call) -> bool:
    mapped = inspect_map(program, step)
    return mapped.deterministic if step.name == "map" else not mapped.random


def _is_one(value: Value | None) -> bool:
    return isinstance(value, Constant) and value.value == 1


def _repeats(program: Program, step: Call) -> bool:
    count = step.argument(0, "count")
    return step.name == "repeat" and not (count and all(map(_is_one, program.origins(count))))


def _consumed_each_epoch(
    program: Program, pipelines: _Pipelines, rule: str
) -> dict[Call, ChainStep]:
    """Returns the pipeline steps whose data is read more than once, by `fit` or by a loop.

    Each step is mapped to the source line that reads the data.
    """
    found: dict[Call, ChainStep] = {}
    for call in program.calls:
        if call.name == "fit":
            epochs = call.keywords.get("epochs")
            if call.loop or (epochs and not all(map(_is_one, program.origins(epochs)))):
                for data in (call.argument(0, "x"), call.keywords.get("validation_data")):
                    for step in pipelines.made_outside(data, call.loop):
                        found.setdefault(step, step_at(call, "read every epoch here"))
    for loop in program.loops:
        iterable = _unwrapped(loop.iterable)
        if not pipelines.made_outside(iterable, None):
            continue
        outer = loop.parent or _loop_around(program, loop, rule)
        for step in pipelines.made_outside(iterable, outer) if outer else ():
            found.setdefault(step, step_at(loop, "read every epoch here"))
    return found


def _loop_around(program: Program, loop: Loop, rule: str) -> Loop | None:
    for call in program.callers.get(loop.function, ()):
        for route in routes_to(program, call, rule):
            return route.loop
    return None


def _unwrapped(iterable: Value | None) -> Value | None:
    while isinstance(iterable, Call) and iterable.name in _ITERATING:
        iterable = iterable.args[0] if iterable.args else iterable.receiver
    return iterable
