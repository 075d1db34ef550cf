"""Lists the cases of one asv module."""

import contextlib
import inspect
import itertools
import sys
import textwrap
from typing import Any, Dict, Iterator, List, Optional

from ..benchmarks import asv_format
from ..channel import Channel, Message
from ..probes import Probe
from ..processes import failures
from ..readings import inventory


def serve(channel: Channel, task: Message, probe: Optional[Probe]) -> Message:
    module = asv_format.load(task)
    found = (case for each in asv_format.targets(module) for case in _cases(module, each))
    cases = list(itertools.islice(found, task["max_cases"] + 1))
    return dict(inventory.take(task["roots"]), cases=cases)


def _cases(module: Any, identity: Message) -> Iterator[Message]:
    owner, name = identity["owner"], identity["function"]
    try:
        target = asv_format.Target(module, owner, name)
        shared = dict(identity, **_attributes(target, getattr(module, owner) if owner else None))
        listens = target.attribute("verdiff_listens", False)
        for labels, values in target.combinations():
            yield dict(
                shared,
                labels=labels,
                listens=bool(listens(*values) if callable(listens) else listens),
                skip=_why_skipped(target, values),
            )
    except Exception as error:
        yield dict(identity, labels=[], problem=failures.describe(error))


def _attributes(target: asv_format.Target, owner: Any) -> Message:
    description = inspect.getdoc(target.function) or (owner and owner.__doc__) or ""
    source = ""
    with contextlib.suppress(Exception):
        source = textwrap.dedent(inspect.getsource(target.function))
    requires = target.attribute("verdiff_requires", [])
    setup_cache = target.attribute("setup_cache")
    numbers = {
        "cpus": target.attribute("verdiff_cpus"),
        "threshold": target.attribute("verdiff_threshold"),
        "timeout": target.attribute("timeout"),
        "cache_timeout": getattr(setup_cache, "timeout", None),
    }
    for key in ("cpus", "threshold"):
        if numbers[key] is not None and not _is_positive(numbers[key]):
            raise ValueError(f"verdiff_{key} must be a positive number, not {numbers[key]!r}")
    return dict(
        {key: value for key, value in numbers.items() if _is_positive(value)},
        description=description.strip().split("\n")[0],
        source=source,
        param_names=list(map(str, target.attribute("param_names", []))),
        has_cache=setup_cache is not None,
        unit=str(target.attribute("unit", "unit")),
        requires=[requires] if isinstance(requires, str) else list(map(str, requires)),
        reference=_reference(target),
    )


def _is_positive(value: Any) -> bool:
    return isinstance(value, (int, float)) and 0 < value < sys.maxsize


def _reference(target: asv_format.Target) -> Optional[List[Any]]:
    """[position of the parameter whose values are spellings, the reference's label]."""
    declared: Dict[str, Any] = target.attribute("verdiff_reference")
    if not declared:
        return None
    names = list(target.attribute("param_names", []))
    if not isinstance(declared, dict) or len(declared) != 1 or next(iter(declared)) not in names:
        raise ValueError(
            f"verdiff_reference must map one of param_names {names!r} to a value, not {declared!r}"
        )
    ((name, value),) = declared.items()
    axis = target.axes()[names.index(name)]
    if value not in axis:
        raise ValueError(f"verdiff_reference names {value!r}, which is not among {axis!r}")
    return [names.index(name), asv_format.labels(axis)[axis.index(value)]]


def _why_skipped(target: asv_format.Target, values: Any) -> Optional[str]:
    # A module's `skip_benchmark` may be the decorator itself.
    marked = target.attribute("skip_benchmark")
    if marked and not callable(marked):
        return "It is marked with asv's skip_benchmark."
    with contextlib.suppress(ValueError):  # arrays have no truth value
        if values in target.attribute("skip_params", []):
            return "These parameters are marked as skipped."
    return None
