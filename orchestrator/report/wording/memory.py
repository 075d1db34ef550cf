"""The sentences about a verdict on memory, a leak, or an environment's fixed memory cost."""

from orchestrator.analysis.findings import FixedCost, Memory
from orchestrator.analysis.import_memory import ImportMemory
from orchestrator.analysis.leaks import Trend
from orchestrator.analysis.verdicts import MemoryEstimate
from orchestrator.model.case import Region
from orchestrator.report.formatting import format_megabytes, format_place
from orchestrator.report.wording import sentence

_APART = 1.25  # a peak over what is retained, past which it is more than the leak
_A_LEAK = "A leak, or a cache that is still filling"


@sentence.register
def _fixed_cost(cost: FixedCost) -> str:
    kind, more = _kind(cost.mb), "more" if cost.mb > 0 else "less"
    which = "all" if cost.cases == cost.measured else f"{cost.cases:,} of"
    return (
        f"{cost.env} has a fixed {kind} in memory: {which} {cost.measured:,} cases use about "
        f"{abs(cost.mb):,.0f} MB {more}, whatever their size. Each is judged net of that."
    )


@sentence.register
def _memory(memory: Memory) -> str:
    if (deciding := memory.deciding_in_body) is None:
        return "Memory was not measured." if memory.unmeasured else ""
    body = f"{_of_body(memory, deciding)} {_of_children(memory)}".strip()
    if memory.imports is None or memory.imports.taken.verdict == "same":
        return body
    imports = f"{_of_imports(memory.imports)} {_of_whole(memory.imports.whole)}"
    if memory.is_of_imports:
        return f"{imports} After the imports: {body[0].lower()}{body[1:]}"
    return f"{body} That is without the imports. {imports}"


def parts_of_growth(memory: Memory) -> str:
    """Returns the sentences that follow a headline's figure for memory, or "".

    They say how the growth divides between the imports, the body and child processes.
    """
    imports, said = memory.imports, []
    if imports and memory.is_of_imports:
        said.append(_of_imports(imports))
        if (body := memory.deciding_in_body) and body.worse:
            said.append(f"The rest takes {format_megabytes(body.delta_mb)} more.")
        return " ".join(said)
    said.append(_of_children(memory))
    if imports and imports.taken.changed:
        said.append(_of_imports(imports, opening="Apart from that, the"))
    return " ".join(said).strip()


def _of_imports(imports: ImportMemory, opening: str = "The") -> str:
    taken = imports.taken
    amount = f"{format_megabytes(abs(taken.delta_mb))} {'more' if taken.delta_mb > 0 else 'less'}"
    if not taken.changed:
        return f"{opening} imports seem to take {amount}, which is not settled."
    return f"{opening} imports take {amount}, most of all in {format_place(imports.region)}."


def _of_whole(whole: MemoryEstimate) -> str:
    levels = f"from {whole.baseline_mb:z,.1f} to {whole.mb:z,.1f} MB"
    noise = (
        "" if abs(whole.delta_mb) > whole.noise_floor_mb else ", which is within the noise floor"
    )
    return f"From start to exit, the peak went {levels}{noise}."


def _of_children(memory: Memory) -> str:
    if not memory.is_in_children:
        return ""
    return f"Child processes hold {format_megabytes(memory.children_delta_mb)} more."


def _of_body(memory: Memory, deciding: MemoryEstimate) -> str:
    if memory.new_leak:
        return f"{_leak(memory.new_leak, memory.leaking_region)} {_leaked(memory)}".strip()
    levels = _levels(memory, deciding)
    if memory.is_partial:
        return f"{levels} That covers only the part that ran."
    if memory.misses_children:
        return f"{levels} That leaves out its child processes."
    if memory.grows_on_both_sides:
        return f"{levels} It grows steadily in both environments, so the growth is not new."
    if not (memory.retained and memory.retained.worse):
        return levels
    if memory.grows_on_both_sides is None or memory.is_in_children:  # the probe sees one process
        return f"{levels} Whether it is a leak was not checked."
    if memory.grows_unevenly:
        return f"{levels} It still grew near the end, but unevenly, so a leak is not ruled out."
    return f"{levels} No leak was found."


def _levels(memory: Memory, deciding: MemoryEstimate) -> str:
    def movement(each: MemoryEstimate) -> str:
        name = "Peak" if each is memory.peak else "Retained"
        verb = "rose" if each.delta_mb > 0 else "fell"
        moved = f"{name} memory {verb} from {each.baseline_mb:z,.1f} to {each.mb:z,.1f} MB"
        if not (fixed := memory.fixed_peak_mb if each is memory.peak else memory.fixed_retained_mb):
            return moved
        own = format_megabytes(each.delta_mb - fixed, signed=True)
        return f"{moved}, or {own} net of the environment's fixed {_kind(fixed)}"

    if deciding.verdict == "same":
        fixed = max(memory.fixed_peak_mb, memory.fixed_retained_mb, key=abs)
        if abs(fixed) > deciding.threshold:
            return f"Memory use is the same, but for the environment's fixed {_kind(fixed)}."
        return "Memory use is the same, within the noise."
    if deciding.verdict == "inconclusive" and memory.may_be_chance:
        return f"{movement(deciding)}. Its work may vary by itself, so only more rounds can tell."
    if deciding.verdict == "inconclusive":
        return (
            f"{movement(deciding)}, which is within the noise floor of "
            f"{deciding.noise_floor_mb:.1f} MB. More rounds may settle it."
        )
    return " ".join(f"{movement(e)}." for e in (memory.peak, memory.retained) if e and e.changed)


def _kind(fixed_mb: float) -> str:
    return "cost" if fixed_mb > 0 else "saving"


def per_call(leak: Trend) -> str:
    return _size(leak.late / (leak.length / 2))


def _leak(leak: Trend, region: Region | None) -> str:
    if leak.statement is None:
        return (
            f"{_A_LEAK}: memory grows by about {per_call(leak)} a call, was "
            f"still growing after {leak.length:,.0f} calls, and survives garbage collection."
        )
    place = "this statement"
    if region:
        is_line = region.cell is None and not (region.is_exit or region.is_command)
        place = f"the statement at {format_place(region)}" if is_line else format_place(region)
    return (
        f"{_A_LEAK}: memory grows in {place}, "
        "is still growing when it ends, and survives garbage collection."
    )


def _leaked(memory: Memory) -> str:
    """Returns a sentence on how much more memory a timed round retains, or "" if unknown.

    The headline gives the same figure. The probe that found the leak ran for a different length of
    time, so its own total would differ.
    """
    retained, peak = (memory.figures[f"net_{name}_delta_mb"] for name in ("retained", "peak"))
    if retained is None:
        return ""
    text = f"A timed round retains {format_megabytes(retained, signed=True)}"
    if peak and memory.peak and memory.peak.worse and peak > _APART * retained:
        return f"{text}, and takes {format_megabytes(peak, signed=True)} at its peak."
    return f"{text}."


def _size(mb: float) -> str:
    if mb >= 1:
        return f"{mb:,.1f} MB"
    return f"{mb * 2**10:,.1f} kB" if mb >= 2**-10 else f"{mb * 2**20:,.0f} bytes"
