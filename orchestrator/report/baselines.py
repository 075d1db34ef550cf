"""Chooses the sides that a report may have as its baseline, besides the one that was measured with.

Each takes an analysis of its own, and room in the page. So a page offers only a few.
"""

from orchestrator.errors import InputError
from orchestrator.model.run import Manifest
from orchestrator.phrases import join_words

MOST_DETAILED_OF_ANOTHER = 12  # comparisons; the page has room for few, and a cause is slow to find
_MOST_OFFERED = 4
_MOST_COMPARISONS = 400  # under all the offered baselines together; about 600 kB of the page


def offered_baselines(manifest: Manifest, shown: str) -> list[str]:
    """Returns the sides that a page can switch to from the baseline `shown`, in the user's order.

    Two sides have one comparison, and so offer none. If not all fit, the sides just before the last
    are preferred, since those are the versions from which people upgrade to it.
    """
    built = [each.name for each in manifest.environments if not each.failure]
    if len(built) < 3:
        return []
    comparisons = max(1, len(manifest.cases) * len(manifest.others))
    preferred = [name for name in (*built[-2::-1], built[-1]) if name != shown]
    chosen = preferred[: min(_MOST_OFFERED, _MOST_COMPARISONS // comparisons)]
    return [name for name in built if name in chosen]


def check_baseline(manifest: Manifest, name: str) -> None:
    """Raises `InputError` unless the run can be rendered with the side `name` as its baseline."""
    sides = {each.name: each for each in manifest.environments}
    first = manifest.environments[0].name
    if name not in sides:
        raise InputError(
            f"--baseline {name} is not a side of this run.", f"Its sides are {join_words(sides)}."
        )
    if name == first:
        return
    if manifest.searches:
        raise InputError(
            f"This run is a search, and all that it found is against {first}.",
            "Leave --baseline out. To search the other way, swap --good and --bad.",
        )
    if sides[name].failure:
        raise InputError(
            f"{name} could not be built, so nothing can be compared with it.",
            "Give --baseline another side.",
        )
