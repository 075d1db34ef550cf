"""Lists the cases of one asv module."""

import contextlib
import inspect
import itertools
import sys
import textwrap
from typing import Any, Dict, Iterator, Optional, Tuple

from ..benchmarks import asv_format
from ..channel import Channel
from ..probes import Probe
from ..processes import failures
from ..protocol import AsvAttributes, AsvCase, AsvListing, DiscoveryTask
from ..readings import inventory


def serve(channel: Channel, task: DiscoveryTask, probe: Optional[Probe]) -> AsvListing:
    module = asv_format.load(task)
    found = (case for each in asv_format.targets(module) for case in _cases(module, each))
    cases = list(itertools.islice(found, task["max_cases"] + 1))
    return {"inventory": inventory.take(task["roots"]), "cases": cases}


def _cases(module: Any, identity: AsvCase) -> Iterator[AsvCase]:
    owner, name = identity["owner"], identity["function"]
    try:
        target = asv_format.Target(module, owner, name)
        attributes = _attributes(target, getattr(module, owner) if owner else None)
        listens = target.attribute("verdiff_listens", False)
        for labels, values in target.combinations():
            yield {
                **identity,
                **attributes,
                "labels": labels,
                "listens": bool(listens(*values) if callable(listens) else listens),
                "skip": _why_skipped(target, values),
            }
    except Exception as error:
        yield {**identity, "problem": failures.describe(error)}


def _attributes(target: asv_format.Target, owner: Any) -> AsvAttributes:
    description = inspect.getdoc(target.function) or (owner and owner.__doc__) or ""
    source = ""
    with contextlib.suppress(Exception):
        source = textwrap.dedent(inspect.getsource(target.function))
    requires = target.attribute("verdiff_requires", [])
    setup_cache = target.attribute("setup_cache")
    cpus, threshold = target.attribute("verdiff_cpus"), target.attribute("verdiff_threshold")
    for name, value in (("verdiff_cpus", cpus), ("verdiff_threshold", threshold)):
        if value is not None and _if_positive(value) is None:
            raise ValueError(f"{name} must be a positive number, not {value!r}")
    return AsvAttributes(
        cpus=cpus,
        threshold=threshold,
        timeout=_if_positive(target.attribute("timeout")),
        cache_timeout=_if_positive(getattr(setup_cache, "timeout", None)),
        description=description.strip().split("\n")[0],
        source=source,
        param_names=list(map(str, target.attribute("param_names", []))),
        has_cache=setup_cache is not None,
        unit=str(target.attribute("unit", "unit")),
        requires=[requires] if isinstance(requires, str) else list(map(str, requires)),
        reference=_reference(target),
    )


def _if_positive(value: Any) -> Optional[float]:
    return value if isinstance(value, (int, float)) and 0 < value < sys.maxsize else None


def _reference(target: asv_format.Target) -> Optional[Tuple[int, str]]:
    """Reads `verdiff_reference`, which names the parameter value that others are compared with.

    Returns the parameter's position and the label of that value, or None if the attribute is not
    set.
    """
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
    return names.index(name), asv_format.labels(axis)[axis.index(value)]


def _why_skipped(target: asv_format.Target, values: Any) -> Optional[str]:
    # A module's `skip_benchmark` may be the decorator itself.
    marked = target.attribute("skip_benchmark")
    if marked and not callable(marked):
        return "It is marked with asv's skip_benchmark."
    with contextlib.suppress(ValueError):  # arrays have no truth value
        if values in target.attribute("skip_params", []):
            return "These parameters are marked as skipped."
    return None
