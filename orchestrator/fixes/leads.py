"""Lists the places in which a fix may be found, other than in later releases."""

from collections.abc import Iterator, Sequence
from functools import partial

from orchestrator.fixes.candidate import LIKELY, POSSIBLE, SURE, Lead
from orchestrator.fixes.conditions import from_conditions
from orchestrator.fixes.defaults import changed_defaults
from orchestrator.fixes.edits import advised_edits
from orchestrator.fixes.flags import changed_flags
from orchestrator.fixes.guesses import Guess, guessed
from orchestrator.fixes.library_patches import suspects_put_back
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.switches import SwitchFile, known_switches
from orchestrator.fixes.variables import differing_variables, new_variables
from orchestrator.fixes.warned import from_warnings

# It often works. But it is the last thing that anyone would want to keep, so it waits.
_OF_A_PATCHED_LIBRARY = 0.08


def leads_of(
    regression: Regression, guesses: Sequence[Guess], switches: Sequence[SwitchFile]
) -> Iterator[Lead]:
    """Yields each place with the chance of its best candidate. Of equals, the first wins."""
    covered = {name for each in switches for name in (each.module, *each.also_covers)}
    yield Lead(SURE, 1, lambda: (guessed(each, regression) for each in guesses))
    yield Lead(SURE, 1, partial(differing_variables, regression))
    for source in (from_warnings, advised_edits, changed_defaults, changed_flags):
        yield Lead(1.5 * LIKELY, 1, partial(source, regression))
    yield from known_switches(switches, regression)
    yield Lead(POSSIBLE, 1, partial(new_variables, regression, covered))
    yield Lead(POSSIBLE, 1, partial(from_conditions, regression))
    chance = _OF_A_PATCHED_LIBRARY
    yield Lead(chance, 1, partial(suspects_put_back, regression, chance))
