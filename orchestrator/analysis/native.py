"""Finds the TensorFlow ops or native functions (symbols) whose time differs between two sides."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter

from orchestrator.analysis.findings import NativeChange
from orchestrator.model.diagnosis import NativeTimes

_MOST_LISTED_CHANGES = 15
_SMALLEST_LISTED_SHARE = 0.005  # of the slower side's total
# A change must exceed this many. Sample counts are about Poisson, so the variance of a difference
# is their sum.
_LEAST_STANDARD_ERRORS = 2.0
_MOST_NAMED = 3  # in a sentence
_LEAST_PART = 0.1  # of a loss, for an op to be named
_LEAST_MB = 1.0
_FEWEST_STEPS_OF_A_PILE = 10  # a pipeline works on a few batches at once
# The allocator, the kernel, the C library and the interpreter.
_SERVES_ALL = re.compile(
    r"^\[kernel|^_*(?:int_|libc_|mid_)?(?:malloc|c?free|[cr]e?alloc|unlink_chunk|mem|str|tcache)"
    r"|^_?Py[A-Z_]|^operator (?:new|delete)|in (?:python|libc|libpython)\]|^vgetargs"
)
# The interpreter's own loop, and cProfile where it shared the execution.
_RUNS_PYTHON = re.compile(r"^_?PyEval_|^RotatingTree|clock_gettime|^ptrace_|^profiler_callback")

# Spellings that change between builds while the code stays the same.
_SYMBOL_NOISE = re.compile(
    r"""
    \[abi:\w+\] | \ ?\[clone[^\]]*\] | @.*$
    | \.(?:isra|part|constprop|cold|llvm|lto_priv|localalias)\b(?:\.\d+)*
    | (?<=::)(?:__cxx11|__1|__u|lts_\w+)::        # inline namespaces
    | \(anonymous\ namespace\)::
    """,
    re.VERBOSE,
)
_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)(?:<[^<>]*>|\([^()]*\)(?: const)?)")
_STD_FUNCTION = re.compile(r"std::_Function_handler<(.*)>::_M_invoke")
# Every element-wise kernel is the same loop, which only its template arguments tell apart.
_EIGEN_LOOP = re.compile(r"Eigen::internal::(?:EvalRange|TensorExecutor)<")
_EIGEN_PART = re.compile(r"\b(?:scalar_\w+_op|\w+Reducer|Tensor(?!Assign|Cwise)\w+Op)\b")
_OUTER_NAMESPACE = re.compile(r"^\w+::(?=\w+::)")
# oneDNN's and the graph optimiser's stand-ins for an op, and an op's later revisions.
_OP_VARIANT = re.compile(r"^_(?:MklNative|MklEager|Mkl|OneDnn)|(?<=[a-zD])V\d$")


def compare_native(baseline: NativeTimes, env: NativeTimes) -> list[NativeChange]:
    """Returns the ops or symbols whose time changed beyond sampling error, largest change first.

    Where one op replaces another in the new version, the entry has both names.
    """
    if not baseline.seconds or not env.seconds:
        return []
    before, after = _grouped(baseline), _grouped(env)
    total = max(sum(baseline.seconds.values()), sum(env.seconds.values()))
    changes = []
    for key in before.keys() | after.keys():
        old, new = before.get(key, {}), after.get(key, {})
        was, now = sum(old.values()), sum(new.values())
        noise = _LEAST_STANDARD_ERRORS * math.sqrt(was * baseline.resolution + now * env.resolution)
        peaks = [
            sum(side.peak_mb.get(n, 0.0) for n in ns) for side, ns in ((baseline, old), (env, new))
        ]
        has_grown = peaks[1] - peaks[0] > max(_LEAST_PART * sum(env.peak_mb.values()), _LEAST_MB)
        if has_grown or abs(now - was) > max(noise, _SMALLEST_LISTED_SHARE * total):
            names = [max(side, key=side.__getitem__) for side in (old, new) if side]
            makers = [each for each in env.makers if each.op in new]
            maker = max(makers, key=attrgetter("peak_mb" if has_grown else "seconds"), default=None)
            is_new = bool(
                maker and baseline.made and maker.made_as not in baseline.made and not old
            )
            largest = max((env.largest_rise_mb.get(name, 0.0) for name in new), default=0.0)
            changes.append(
                NativeChange(
                    name=" → ".join(dict.fromkeys(names)),
                    baseline_seconds=was,
                    seconds=now,
                    baseline_peak_mb=peaks[0],
                    peak_mb=peaks[1],
                    piles_up=peaks[1] > _FEWEST_STEPS_OF_A_PILE * largest > 0,
                    lost_meanwhile=env.watched - baseline.watched,
                    is_new=is_new,
                    maker=maker,
                )
            )
    changes.sort(key=lambda change: (-abs(change.lost), change.name))
    return changes[:_MOST_LISTED_CHANGES]


def ops_that_lost(ops: Sequence[NativeChange], lost: float) -> list[NativeChange]:
    """Returns the few ops that account for the seconds `lost`, or an empty list.

    They must have half of it, or a third if they replaced no other op. An op's time leaves out
    the freeing of its tensors, which can take as long again. The ops were timed in other
    executions, whose own loss counts where it is somewhat smaller.
    """
    meanwhile = ops[0].lost_meanwhile if ops else 0.0
    lost = meanwhile if lost / 2 < meanwhile < lost else lost
    saved = -sum(each.lost for each in ops if each.lost < 0)
    return _carrying(ops, lost, attrgetter("lost"), 1 / 3 if saved < _LEAST_PART * lost else 1 / 2)


def ops_that_grew(ops: Sequence[NativeChange], megabytes: float) -> list[NativeChange]:
    """Returns the few ops that account for half of a rise in peak memory, or an empty list."""
    return _carrying(ops, megabytes, lambda op: op.peak_mb - op.baseline_peak_mb, 1 / 2)


def _carrying(
    changes: Sequence[NativeChange],
    whole: float,
    grown: Callable[[NativeChange], float],
    share: float,
) -> list[NativeChange]:
    """Returns the few ops that grew most, if together they have a `share` of `whole`.

    What the others saved is taken off, since one op often does the work of another.
    """
    ranked = sorted(changes, key=grown, reverse=True)[:_MOST_NAMED]
    least = max(_LEAST_PART * whole, max(map(grown, ranked), default=0.0) / _MOST_NAMED)
    leading = [each for each in ranked if grown(each) >= least > 0]
    gained = min(sum(map(grown, leading)), sum(map(grown, changes)))
    return leading if gained >= share * whole else []


def lost_in_kernel(changes: Sequence[NativeChange], lost: float) -> list[NativeChange]:
    """Returns the kernel's symbols, the most grown first, if they have half of the seconds lost."""
    own = [each for each in changes if each.name.startswith("[kernel]")]
    is_most = sum(each.lost for each in own) >= lost / 2 > 0
    return sorted(own, key=attrgetter("lost"), reverse=True) if is_most else []


def telling_symbols(changes: Sequence[NativeChange], lost: float) -> list[NativeChange]:
    """Returns the symbols that grew most and that say whose work it is, as `malloc` does not.

    The list is empty unless native code has half of the seconds `lost`.
    """
    if sum(each.lost for each in changes if not _RUNS_PYTHON.search(each.name)) < lost / 2:
        return []
    ranked = sorted(changes, key=attrgetter("lost"), reverse=True)
    own = (
        each
        for each in ranked
        if not (_SERVES_ALL.search(each.name) or _RUNS_PYTHON.search(each.name))
    )
    return [each for each in own if each.lost >= _LEAST_PART / 3 * lost > 0][:_MOST_NAMED]


def _grouped(times: NativeTimes) -> dict[str, dict[str, float]]:
    """Returns one side's seconds for each op or symbol, as `{key: {readable name: seconds}}`.

    The key leaves out the parts of a name that change between versions.
    """
    groups: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for raw, seconds in times.seconds.items():
        name = _readable(raw)
        # Classes move between outer namespaces, as from `tensorflow::` to `tsl::`.
        key = _OUTER_NAMESPACE.sub("", name) if "::" in name else _OP_VARIANT.sub("", name)
        groups[key][name] += seconds
    return groups


def _readable(name: str) -> str:
    """Returns a C++ symbol without its arguments, template arguments and compiler suffixes."""
    if _EIGEN_LOOP.search(name) and (parts := _EIGEN_PART.findall(name)):
        return f"Eigen expression ({', '.join(list(dict.fromkeys(parts))[:4])})"
    name = _SYMBOL_NOISE.sub("", name)
    wrapped = _STD_FUNCTION.fullmatch(name)
    name, replaced = wrapped[1] if wrapped else name, 1
    while replaced:
        name, replaced = _ARGUMENTS.subn("", name)
    if wrapped:  # the signature, and then what is called
        name = name.rpartition(", ")[2]
    # perf cuts a very long name short, inside its template arguments.
    return name if "operator" in name else name.partition("<")[0] or name
