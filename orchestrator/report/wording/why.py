"""Writes the short explanation of why a case got worse, from the strongest available evidence.

Each kind of explanation has a test, which docs/reference/findings.md states. Where none passes, the
text says that the cause was not found.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from orchestrator.analysis.causes.findings import OPAQUE, Cause, Counter, Explanation
from orchestrator.analysis.conclusion import Aspect, causes_of_slowdown, conclusion_of
from orchestrator.analysis.findings import AllocationSite, Comparison, NativeChange
from orchestrator.analysis.lines.findings import LineComparison, Location
from orchestrator.analysis.native import (
    lost_in_kernel,
    ops_that_grew,
    ops_that_lost,
    telling_symbols,
)
from orchestrator.analysis.new_warnings import is_about_time
from orchestrator.analysis.suites import by_exception
from orchestrator.model.steps import Unit
from orchestrator.phrases import join_words
from orchestrator.report.formatting import (
    format_file,
    format_megabytes,
    format_seconds,
    format_share,
    shortened,
)
from orchestrator.report.marks import as_code, as_place, plain
from orchestrator.report.wording import sentence
from orchestrator.report.wording.causes import (
    describe_scaling,
    marked_evidence,
    marked_lack_of_cause,
    marked_time,
)
from orchestrator.report.wording.change import marked_undoing
from orchestrator.report.wording.devices import WHY_ON_THE_CPU
from orchestrator.report.wording.native import (
    larger_ops,
    piling_ops,
    slower_kernel,
    slower_ops,
    slower_symbols,
    slower_with_memory,
)
from orchestrator.report.wording.origin import why_results_differ

# An experiment removed it; exact counts show it; or only times and readings do.
Basis = Literal["measured", "counted", "sampled"]

NOT_FOUND = "The cause was not found."
_NOT_OF_THE_LINE = "That is on another line. For the line above, no cause was found."
_MOSTLY = 0.5  # of the loss
_LEAST_SHARE = 0.25  # of a line's loss, for a cause to be that line's
_HIDING = 1.5  # times the loss of the whole; a place that loses more is partly hidden by gains
_LONGEST_WARNING = 160
_LEAST_GROWTH_OF_GRAPHS = 5.0  # for their size to be the reason; a new release may double it
_MOST_SITES = 3
_STEP = re.compile(r"(?:(?P<function>\S+) \()?(?P<file>[^()]+):(?P<line>\d+)\)?")
# The native functions through which TensorFlow runs a whole graph.
_RUNS_A_GRAPH = re.compile(r"TFE_Py_Execute|TF_SessionRun\w*|TF_Run")
# What a counter counts, as a verb and a noun. Nodes follow from traces, so they come last.
_COUNTED = {
    "tf.function traces": ("traces", "function"),
    "datasets built": ("builds", "dataset"),
    "Sessions created": ("creates", "Session"),
    "graph nodes added": ("adds", "graph node"),
}


class Why(NamedTuple):
    """The explanation of why one aspect of a comparison, such as its time or memory, got worse."""

    marked: str  # the words, with their code marked
    key: str = ""  # equal for cases that share the cause
    cause: Cause | None = None  # the profile's, if the text rests on it
    about: Aspect = "time"
    basis: Basis | None = None  # None if the cause was not found
    is_of_calls: bool = False  # it rests on the profile alone, which a measured change supersedes
    diff: str = ""  # the change in a library that the words are about

    @property
    def text(self) -> str:
        return plain(self.marked)

    def followed_by(self, *words: str) -> "Why":
        return self._replace(marked=" ".join(filter(None, (self.marked, *words))))


def why(comparison: Comparison) -> Why:
    """Returns the explanation of a comparison's most serious regression that can be explained.

    The order is a hang or crash, changed output, memory, and then time.
    """
    conclusion = conclusion_of(comparison)
    if conclusion.has("halt"):
        key = next(iter(by_exception([comparison]))) if comparison.case.is_test else ""
        return _with_change(_of_halt(comparison)._replace(key=key, about="halt"), comparison)
    if conclusion.has("device"):
        return Why(WHY_ON_THE_CPU, key="device", about="device", basis="sampled")
    if conclusion.has("output") and (found := _of_output(comparison)).marked:
        return found
    if conclusion.is_mainly_memory or _change_is_of(comparison) == "memory":
        return _with_change(_of_memory(comparison), comparison)
    return why_imports(comparison) if conclusion.whole_leads else why_slower(comparison)


def best_why(comparison: Comparison) -> Why:
    """Returns `why`, or the cause of a slowdown if memory leads and less is known of that."""
    first = why(comparison)
    if first.about != "memory":
        return first
    slower = why_slower(comparison)
    is_unknown = not (first.basis or comparison.memory.leak)
    is_better = slower.basis == "measured" or (slower.basis and is_unknown)
    return slower if is_better else first


def _change_is_of(comparison: Comparison) -> Aspect | None:
    """Returns what undoing a change in a library was measured to cure, or None."""
    change = comparison.change
    return ("halt" if change.halt else change.metric) if change and change.undoing else None


def _with_change(found: Why, comparison: Comparison) -> Why:
    """Puts the guilty change before an explanation, if a search measured one for its aspect."""
    change, about = comparison.change, "time" if found.about == "imports" else found.about
    if not (change and change.undoing and _change_is_of(comparison) == about):
        return found
    known = found.marked if found.basis else found.marked.partition(NOT_FOUND)[0].strip()
    known = "" if found.is_of_calls or change.fixed else known
    said = found._replace(marked=marked_undoing(change, change.undoing), basis="measured")
    return said._replace(diff=change.undoing.diff).followed_by(known)


def _of_output(comparison: Comparison) -> Why:
    origin = comparison.output_origin
    if origin and (text := why_results_differ(origin)):
        return _with_change(Why(text, about="output", basis="measured"), comparison)
    was_sought = origin and origin.defaults_were_tried
    return _with_change(Why(NOT_FOUND if was_sought else "", about="output"), comparison)


def why_imports(comparison: Comparison) -> Why:
    """Returns the explanation of why a program's imports are slower, if they were profiled."""
    imports = comparison.of_imports
    found = (why_slower(imports) if imports else Why(""))._replace(about="imports")
    return _with_change(found, comparison) if _follows_an_import(comparison) else found


def _follows_an_import(comparison: Comparison) -> bool:
    change = comparison.change
    return bool(change and change.region and change.region.is_import)


def why_slower(comparison: Comparison, line: LineComparison | None = None) -> Why:
    """Returns the explanation of why `line` is slower. Each line may have its own.

    Without `line`, it explains the case's slowdown, preferring the causes under its worst line. The
    text is empty if there is nothing to say.
    """
    found = _of_time(comparison, line)
    return found if line or _follows_an_import(comparison) else _with_change(found, comparison)


def _of_time(comparison: Comparison, line: LineComparison | None) -> Why:
    found, every_cause = comparison.explanation, causes_of_slowdown(comparison)
    if found is None or not conclusion_of(comparison).is_slowdown:
        return Why("")
    at = line or comparison.lines.worst
    causes = [each for each in every_cause if at and _is_under(each, at.location, comparison)]
    explained = (causes[0].share or 0.0) * (found.lost or comparison.measured.lost) if causes else 0
    is_minor = at and causes and explained < _LEAST_SHARE * at.time.lost
    elsewhere = [each for each in every_cause if each not in causes] if is_minor else []
    if line and is_minor:
        return Why("")
    if line:
        causes = [each for each in causes if not says_nothing(each)]
        return _of_causes(causes, comparison) if causes and not found.weak else Why("")
    if found.start_methods:
        return _of_start_methods(*found.start_methods).followed_by(_warning(comparison))
    if elsewhere and elsewhere[0] is every_cause[0]:
        reason = next(_mechanisms(comparison, found, elsewhere))
        reason = reason.followed_by(_NOT_OF_THE_LINE if reason.is_of_calls else "")
    elif every_cause:
        reason = next(_mechanisms(comparison, found, causes or every_cause))
    else:
        below = _below_python(comparison, found, None) if found.change == "slower" else None
        reason = below or _not_found(marked_lack_of_cause(found))
    scaled = describe_scaling(found) if reason.cause else ""
    return reason.followed_by(scaled, _warning(comparison), _of_other_phase(found))


def _not_found(known: str, cause: Cause | None = None) -> Why:
    is_said = "No cause was found" in known or "no cause is claimed" in known
    return Why(known if is_said else f"{NOT_FOUND} {known}".strip(), cause=cause)


def _of_start_methods(was: str, now: str) -> Why:
    text = f"Child processes now start by `{now}` instead of `{was}`, and that lost the time."
    if was == "fork":
        text += " They no longer inherit your modules, so those are run again."
    return Why(text, "start method", basis="counted")


def _warning(comparison: Comparison) -> str:
    warned = next(filter(is_about_time, comparison.output.new_warnings), None)
    message = shortened(warned.message, _LONGEST_WARNING).replace("``", "`") if warned else ""
    return message and f"Only the slower side warns: “{message}”"


def _of_other_phase(found: Explanation) -> str:
    """Returns the cause of a slower start-up where the steps lead, or the other way round."""
    other = found.other_phase
    causes = [each for each in other.causes if not says_nothing(each)] if other else []
    if not (other and causes) or other.weak:
        return ""
    phase = "Start-up has" if other.is_of_startup else "The steps have"
    return f"{phase} another cause: {marked_evidence(causes[0].evidence, with_places=False)}"


def second_line(comparison: Comparison) -> LineComparison | None:
    """Returns the second-worst slower line, if it lost at least half as much time as the worst."""
    slower = [each for each in comparison.lines.ranked if each.headlined]
    return next((e for e in slower[1:] if e.time.lost >= _MOSTLY * slower[0].time.lost), None)


def _is_under(cause: Cause, line: Location, comparison: Comparison) -> bool:
    """Returns whether a cause was reached from the part of the user's code that contains `line`.

    That part is the last of the user's functions or statements on the call path to the cause.
    """
    files = {each.location.file.rpartition("/")[2] for each in comparison.lines.ranked}
    steps = (_STEP.fullmatch(step) for step in cause.path)
    own = [step for step in steps if step and step["file"] in files]
    if not own:
        return False
    if own[-1]["function"]:
        return own[-1]["function"].rpartition(".")[2] == line.function
    statements = (each for each in comparison.case.regions if each.line == int(own[-1]["line"]))
    return any(each.line <= line.line <= each.end_line for each in statements)


def hidden_by_gains(comparison: Comparison) -> str:
    line, whole = comparison.lines.worst, comparison.measured.lost
    if line is None or not comparison.measured.worse or line.time.lost < _HIDING * whole:
        return ""
    loss, gain = format_seconds(line.time.lost), format_seconds(line.time.lost - whole)
    if any(e.time.obstacle == "overlapped" and e.time.lost < 0 for e in comparison.lines.ranked):
        return f"It loses {loss}, but then waits less for another thread."
    return f"It loses {loss}, of which gains elsewhere hide {gain}."


def _mechanisms(comparison: Comparison, found: Explanation, causes: list[Cause]) -> Iterator[Why]:
    """Yields the explanations of a slowdown that the evidence supports, the strongest first."""
    first = causes[0]
    if counted := _counted_work(comparison, found):
        key = f"counters {[each.name for each in found.moved_counters]}"
        yield Why(counted, key, first, basis="counted")
    if _left_its_graph(found):
        under = as_code(first.evidence.function.title)
        text = f"It ran as a graph in a Session, and now runs op by op, in {under}."
        yield Why(text, "eager", first, basis="counted")
    if first.evidence.displaced and not found.weak:
        yield _of_causes(causes, comparison)
    if below := _below_python(comparison, found, first):
        yield below
    if found.mostly_drift:
        text = "Unchanged functions are all slower alike, which points to the interpreter."
        yield Why(text, basis="sampled")
    if found.weak or says_nothing(first):
        yield _not_found(
            f"What is known: {marked_evidence(first.evidence, with_places=False)}", first
        )
    yield _of_causes(causes, comparison)


def _below_python(comparison: Comparison, found: Explanation, first: Cause | None) -> Why | None:
    """Explains a slowdown by TensorFlow's ops and graphs, or by native code, if those hold it."""
    lost = found.lost if found.steps or found.is_of_startup else comparison.measured.lost
    ops, symbols = (comparison.probes.get(probe, []) for probe in ("ops", "symbols"))
    conclusion = conclusion_of(comparison)
    if (leading := ops_that_lost(ops, lost)) and not all(each.piles_up for each in leading):
        return Why(slower_ops(leading), leading[0].name, first, basis="sampled")
    if larger := _of_larger_graphs(found, found.causes):
        return larger
    is_opaque = first is None or first.evidence.kind in (*OPAQUE, "helper")
    above = (
        f"{marked_time(first.evidence)} " if first and is_opaque and not says_nothing(first) else ""
    )
    if (in_kernel := lost_in_kernel(symbols, lost)) and (is_opaque or ops):
        text = above + slower_kernel(in_kernel, conclusion.has("memory"))
        return Why(text, "kernel", first, basis="sampled")
    in_ops = sum(each.lost for each in ops)
    if conclusion.is_mainly_memory and found.mostly_native and in_ops > 0:
        return _not_found(slower_with_memory(in_ops), first)
    if first and _runs_a_graph(first):
        return _of_a_graph(comparison, first)
    named = telling_symbols(symbols, lost)
    if named and is_opaque:
        return Why(above + slower_symbols(named), named[0].name, first, basis="sampled")
    return None


def _runs_a_graph(cause: Cause) -> bool:
    seen = cause.evidence
    native = seen.other if seen.kind == "helper" else seen.function
    return bool(native and _RUNS_A_GRAPH.fullmatch(native.title.rpartition(".")[2]))


def says_nothing(cause: Cause) -> bool:
    """Returns whether a cause is only the place where cProfile books time that it cannot see."""
    seen = cause.evidence
    return _runs_a_graph(cause) or (seen.function.is_wrapper and seen.kind in OPAQUE)


def _of_larger_graphs(found: Explanation, causes: list[Cause]) -> Why | None:
    """Explains a loss outside Python by the counted calls that made TensorFlow's graphs larger."""
    nodes = next((c for c in found.moved_counters if c.name == "graph nodes added"), None)
    tracing = [c for c in causes if _is_counted(c) and c.adds_nodes]
    is_larger = nodes and nodes.count > _LEAST_GROWTH_OF_GRAPHS * nodes.baseline > 0
    if not (nodes and is_larger and tracing and says_nothing(causes[0])):
        return None
    sizes = f"The graphs have {nodes.count:,.0f} nodes instead of {nodes.baseline:,.0f}."
    made = marked_evidence(tracing[0].evidence, with_places=False)
    return Why(f"{made} That makes ops. {sizes}", tracing[0].function, tracing[0], basis="counted")


def _of_a_graph(comparison: Comparison, first: Cause) -> Why:
    """Says what is known of time that was lost inside graphs, where no few ops account for it."""
    said = [f"Running TensorFlow's graphs accounts for {format_share(first.share)} of the loss."]
    ops: list[NativeChange] = comparison.probes.get("ops", [])
    if ops and ops[0].lost > 0:
        said += ["It is spread over many ops, or lies between them.", slower_ops(ops[:1])]
    return _not_found(" ".join(said), first)


def _left_its_graph(found: Explanation) -> bool:
    """Returns whether a script that ran as a TensorFlow graph now runs eagerly, op by op.

    The baseline must create a Session, and the other side must neither create one nor trace a
    function. The first cause must also be a call that the baseline did not make.
    """
    counters = {each.name: each for each in found.counters}
    sessions, traces = counters.get("Sessions created"), counters.get("tf.function traces")
    is_new = found.causes[0].evidence.kind == "called_by" and not found.causes[0].evidence.calls[0]
    has_graph = not (sessions and traces) or sessions.count or traces.count
    return bool(found.script and is_new and sessions and sessions.baseline and not has_graph)


def _of_causes(causes: list[Cause], comparison: Comparison) -> Why:
    """Describes the first cause, and the callee in which much of its time lies."""
    first, seen = causes[0], causes[0].evidence
    if seen.displaced and seen.other:
        caller, new, old = (as_code(f.title) for f in (seen.other, seen.function, seen.displaced))
        text = f"{caller} now takes another path: it calls {new} in place of {old}."
        return Why(text, first.function, first, basis="counted", is_of_calls=True)
    cause = _below_entry_point(causes)
    # The case's own section has each function's file and line.
    said = [marked_evidence(cause.evidence, with_places=False)]
    if cause.share:
        beside = " after the imports" if comparison.has_slower_imports else ""
        part_of_job = " in the imports" if comparison.is_of_imports else beside
        said.append(f"That is an estimated {format_share(cause.share)} of the loss{part_of_job}.")
    parts = (each for each in causes if each.within == cause.function and not says_nothing(each))
    if (part := next(parts, None)) and part.evidence.function != cause.evidence.other:
        said.append(marked_evidence(part.evidence, with_places=False))
    basis: Basis = "counted" if _is_counted(cause) else "sampled"
    return Why(" ".join(said), cause.function, cause, basis=basis, is_of_calls=True)


def _is_counted(cause: Cause) -> bool:
    seen = cause.evidence
    return seen.calls[0] != seen.calls[1] and seen.kind not in OPAQUE and not seen.formerly


def _counted_work(comparison: Comparison, found: Explanation) -> str:
    """Returns a sentence such as "Each step now traces 3 functions", or "" if none applies."""
    moved = {each.name: each for each in found.moved_counters if each.name in _COUNTED}
    if not _is_on_a_path("create_op", found):  # a few nodes cost next to nothing
        moved.pop("graph nodes added", None)
    if not moved:
        return ""
    steps = found.steps or (comparison.steps.count if comparison.steps and found.script else 1)
    steps = 1 if found.is_of_startup else steps
    added = {name: (each.count - each.baseline) / steps for name, each in moved.items()}
    is_many = steps > 1 and max(added.values()) >= _MOSTLY
    # A total that exceeds the number of steps may still be all start-up.
    if found.script and not (is_many and comparison.steps and comparison.steps.keeps_tracing):
        outnumber_steps = is_many and "tf.function traces" not in moved
        return _counted_in_all(list(moved.values()), found, outnumber_steps)
    names = [name for name in _COUNTED if added.get(name, 0.0) >= _MOSTLY][:2]
    each = (_doing(name, round(added[name]), moved[name].baseline >= steps / 2) for name in names)
    return f"Each {'step' if found.script else 'call'} now {join_words(each)}." if names else ""


def _counted_in_all(moved: list[Counter], found: Explanation, outnumber_steps: bool) -> str:
    """Returns a sentence on how many functions, datasets or the like a whole script now builds.

    Returns "" unless they `outnumber_steps`, or the profile shows that tracing lost the time.
    A script's set-up also traces and builds, so the count alone would prove nothing.
    """
    if not (outnumber_steps or _is_on_a_path("func_graph_from_py_func", found)):
        return ""
    first = min(moved, key=lambda each: list(_COUNTED).index(each.name))
    return (
        f"It now {_doing(first.name, round(first.count), False)} instead of {first.baseline:,.0f}."
    )


def _is_on_a_path(function: str, found: Explanation) -> bool:
    return any(function in step for cause in found.causes[:3] for step in cause.path)


def _doing(name: str, count: int, more: bool) -> str:
    verb, noun = _COUNTED[name]
    amount = f"{count:,} more" if more else "a" if count == 1 else f"{count:,}"
    return f"{verb} {amount} {noun}{'' if count == 1 else 's'}"


def _below_entry_point(causes: list[Cause]) -> Cause:
    """Returns the cause to describe, which is normally the first.

    If the first cause is a function that the user's code calls directly, a cause inside that
    function is preferred. To say that the user's call now reaches another function would not
    explain what that function does.
    """
    first = causes[0]
    caller = first.evidence.other
    is_entry = first.evidence.kind == "called_by" and caller and len(first.path) <= 2
    parts = [each for each in causes if each.within == first.function]
    if is_entry and not first.evidence.calls[0]:  # it may be a new wrapper around the same work
        entry = f"{first.evidence.function.title} ("
        parts += [c for c in causes[1:] if any(step.startswith(entry) for step in c.path[:3])]
    return parts[0] if is_entry and parts else first


def _of_halt(comparison: Comparison) -> Why:
    found = comparison.halt
    if not (found and found.halt):
        return Why("")
    if found.halt.kind in ("exception", "crash"):
        return Why(found.reason, basis="counted")
    if found.steps and found.other_steps and found.steps > found.other_steps:
        endless = f"It keeps taking steps, and no longer stops after {found.other_steps:,}."
        return Why(_of_lost_length(found.unit, found.other_unit) or endless, basis="counted")
    inner = next((each for each in reversed(found.halt.stack) if not each.is_users), None)
    if inner is None:
        return Why("")
    place = as_place(format_file(inner.file), inner.line)
    return Why(f"It stays in {as_code(inner.function)} {place}.", basis="sampled")


def _of_lost_length(unit: Unit | None, other: Unit | None) -> str:
    """Returns a sentence that says that Keras no longer knows how many steps to run, or "".

    Keras tells its callbacks how many steps it plans, if it can work that out.
    """
    if not (unit and other and unit.key == other.key and other.total and unit.total is None):
        return ""
    if unit.kind not in ("fit", "evaluate", "predict"):
        return ""
    return (
        f"`{unit.kind}` no longer knows how many steps its input has, so it waits for the input "
        f"to end. It used to plan {other.total:,}."
    )


def _of_memory(comparison: Comparison) -> Why:
    memory, detail = comparison.memory, comparison.memory_detail
    grown = memory.deciding.delta_mb if memory.deciding else 0.0
    found = Why(sentence(memory), about="memory", basis="sampled")
    allocated = _allocated(detail.sites, grown) if detail else ""
    holders = detail.holders if detail else []
    names = join_words(as_code(each.name) for each in holders)
    freed = sum(each.mb for each in holders)
    if holders and freed >= _MOSTLY * grown:
        held = (
            f"It is kept alive through {names}: letting go of that freed {format_megabytes(freed)}."
        )
        return found.followed_by(held, allocated)._replace(basis="measured")
    if allocated:
        return found.followed_by(allocated)
    ops = comparison.probes.get("ops", [])
    if larger := ops_that_grew(ops, grown):
        if all(each.piles_up for each in larger):
            known = f"What is known: {piling_ops(larger)}"
            return found.followed_by(NOT_FOUND, known)._replace(basis=None)
        return found.followed_by(larger_ops([each for each in larger if not each.piles_up]))
    found = found._replace(basis=None)
    if memory.new_leak and memory.new_leak.is_native:
        found = found.followed_by("It is native memory: Python's objects are too small for it.")
    if holders:
        count = sum(each.objects for each in holders)
        return found.followed_by(
            NOT_FOUND,
            f"What is known: {names} now keeps {count:,} objects alive, and letting go of those "
            f"freed {format_megabytes(freed)} at once.",
        )
    return found.followed_by(NOT_FOUND) if "growth" in comparison.probes else found


def _allocated(sites: list[AllocationSite], grown: float) -> str:
    """Returns a sentence on the few lines that allocated half of the growth, or ""."""
    for count, more in enumerate(accumulate(s.mb - s.baseline_mb for s in sites), start=1):
        if more >= _MOSTLY * grown and count <= _MOST_SITES:
            named = sites[:count]
            places = (
                f"{as_code(s.function)} ({s.site})" if s.function else as_code(s.site)
                for s in named
            )
            return f"{join_words(places)} allocated {format_megabytes(more)} of it."
    return ""
