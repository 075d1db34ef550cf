"""The three rules on `Dataset.map`."""

from collections.abc import Iterator

from orchestrator.advice.finding import ChainStep
from orchestrator.advice.program import Program
from orchestrator.advice.repetition import routes_to
from orchestrator.advice.rules.hit import Hit
from orchestrator.advice.rules.mapped import inspect_map
from orchestrator.advice.rules.pipelines import BATCHING, PASSING, Pipelines
from orchestrator.advice.values import Call, Constant, Loop, Value

_ITERATING = frozenset({"enumerate", "tqdm", "iter", "zip", "as_numpy_iterator", "as_numpy"})


def map_not_parallel(program: Program, rule: str) -> Iterator[Hit]:
    for step in Pipelines(program).maps:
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
    pipelines = Pipelines(program)

    def can_follow_batch(step: Call) -> bool:
        if step.name == "map":
            return not inspect_map(program, step).needs_single_elements
        return step.name in PASSING

    for step in pipelines.maps:
        later = pipelines.downstream(step, can_follow_batch)
        batches = (other for other in later if other.name == "batch")
        batch = next((other for other in batches if pipelines.surely_fed_by(step, other)), None)
        if batch is None or _is_one(batch.argument(0, "batch_size")):
            continue
        mapped = inspect_map(program, step)
        earlier = pipelines.upstream(step, lambda other: other.name != "unbatch")
        if mapped.needs_single_elements or any(other.name in BATCHING for other in earlier):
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
            [_link(batch, "batched here")] if batch.statement != step.statement else [],
        )


def missing_cache(program: Program, rule: str) -> Iterator[Hit]:
    pipelines = Pipelines(program)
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
        reasons = [_link(s, "repeated here") for s in (*later, *earlier) if _repeats(program, s)]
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


def _link(call: Call, text: str) -> ChainStep:
    return ChainStep(path=call.function.module.path, line=call.line, text=text)


def _is_one(value: Value | None) -> bool:
    return isinstance(value, Constant) and value.value == 1


def _repeats(program: Program, step: Call) -> bool:
    count = step.argument(0, "count")
    return step.name == "repeat" and not (count and all(map(_is_one, program.origins(count))))


def _consumed_each_epoch(
    program: Program, pipelines: Pipelines, rule: str
) -> dict[Call, ChainStep]:
    """The last steps of the pipelines that `fit` or a loop reads more than once."""
    found: dict[Call, ChainStep] = {}
    for call in program.calls:
        if call.name == "fit":
            epochs = call.keywords.get("epochs")
            if call.loop or (epochs and not all(map(_is_one, program.origins(epochs)))):
                for data in (call.argument(0, "x"), call.keywords.get("validation_data")):
                    for step in _made_outside(pipelines, data, call.loop):
                        found.setdefault(step, _link(call, "read every epoch here"))
    for loop in program.loops:
        iterable = _unwrapped(loop.iterable)
        if not _made_outside(pipelines, iterable, None):
            continue
        outer = loop.parent or _loop_around(program, loop, rule)
        for step in _made_outside(pipelines, iterable, outer) if outer else ():
            path = loop.function.module.path
            found.setdefault(
                step, ChainStep(path=path, line=loop.line, text="read every epoch here")
            )
    return found


def _loop_around(program: Program, loop: Loop, rule: str) -> Loop | None:
    for call in program.callers.get(loop.function, ()):
        for route in routes_to(program, call, rule):
            return route.loop
    return None


def _made_outside(pipelines: Pipelines, data: Value | None, loop: Loop | None) -> list[Call]:
    """A pipeline that the loop builds anew would lose its cache with each pass."""
    last = pipelines.steps_giving(data) if data else []
    if loop is None:
        return last
    return [
        step
        for end in last
        for step in (end, *pipelines.upstream(end))
        if not pipelines.is_rebuilt_by(step, loop)
    ]


def _unwrapped(iterable: Value | None) -> Value | None:
    while isinstance(iterable, Call) and iterable.name in _ITERATING:
        iterable = iterable.args[0] if iterable.args else iterable.receiver
    return iterable
