"""Whether the two sides of a script ran the same statements. If not, their times say nothing."""

from collections.abc import Sequence

from orchestrator.analysis.timing.model import Parting
from orchestrator.analysis.timing.pairs import SamplePairs
from orchestrator.results.manifest import Statement
from orchestrator.results.samples import Sample


def find_parting(statements: Sequence[Statement], rounds: SamplePairs) -> Parting | None:
    """The first that any round shows."""
    found = (_parting(statements, *pair) for pair in rounds) if statements else ()
    return next(filter(None, found), None)


def _parting(statements: Sequence[Statement], baseline: Sample, env: Sample) -> Parting | None:
    # The last statement stands for Python's own exit, which every execution reaches.
    ours, theirs = (
        {each.index for each in sample.statements} - {len(statements) - 1}
        for sample in (baseline, env)
    )
    exits = [_early_exit(statements, sample) for sample in (baseline, env)]
    if ours == theirs and exits[0] == exits[1]:
        return None
    first_apart = min(ours ^ theirs, default=None)
    shared = [index for index in ours & theirs if first_apart is None or index < first_apart]
    if first_apart is not None:
        stopped = env if first_apart in ours else baseline
    else:
        stopped = env if exits[1] and not (exits[0] and exits[0] < exits[1]) else baseline
    return Parting(
        statement=max(shared, default=0),
        stopped=stopped.env,
        exit_line=_early_exit(statements, stopped),
        missed=first_apart,
    )


def _early_exit(statements: Sequence[Statement], sample: Sample) -> int | None:
    """A last call such as `app.run(main)` may exit in one version and return in another."""
    ends = {each.end_line for each in statements[-2:-1] if each.line == each.end_line or each.cell}
    return None if sample.exit_line in ends else sample.exit_line
