"""When time cannot settle every comparison, it goes where it is likely to buy the most verdicts.

The choice only decides who gets another round. Intervals hold whenever sampling stops.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from orchestrator.analysis.timing.cases import Contrast
from orchestrator.measure.stopping import has_suspect_statement

_LEAST_CHANCE = 0.05
_CHANCE_OF_A_STATEMENT = 0.3  # a guess, which only ranks it among other cases
_WORTH_OF_A_SLOWDOWN = 2.0  # it is what the user came for
_WORTH_OF_A_REMEDY = 0.3
_WORTH_OF_FIRMING_UP = 0.05  # a verdict that is there already


@dataclass(frozen=True)
class Bid:
    """One open comparison."""

    chances: Sequence[float]  # that it has a verdict after one more round, two more, and so on
    worth: float  # of that verdict
    sides: Mapping[Hashable, float]  # the seconds of a round, for each
    imports: Mapping[Hashable, float]  # likewise; shared by so many that they set no priority

    def best(self, seconds: float) -> tuple[float, int]:
        """The most worth per second that so much time can give, and the rounds that it takes."""
        own = max(sum(self.sides.values()), 1e-6)
        most = seconds / (own + sum(self.imports.values()))
        offers = (
            (self.worth * chance / (rounds * own), rounds)
            for rounds, chance in zip(count(1), self.chances)
            if rounds <= most and chance >= _LEAST_CHANCE
        )
        return max(offers, default=(0.0, 0))


def bid(
    contrast: Contrast, sides: Mapping[Hashable, float], imports: Mapping[Hashable, float]
) -> Bid:
    if has_suspect_statement(contrast):
        return Bid([_CHANCE_OF_A_STATEMENT], _WORTH_OF_A_SLOWDOWN, sides, imports)
    time = contrast.time()
    if time.verdict != "inconclusive" or len(contrast.pairs) < 2:
        return Bid([1.0], _WORTH_OF_FIRMING_UP, sides, imports)
    worth = _WORTH_OF_A_SLOWDOWN if time.looks_slower else 1.0
    is_remedy = contrast.baseline[0] != contrast.other[0]
    return Bid(contrast.chances(), _WORTH_OF_A_REMEDY if is_remedy else worth, sides, imports)


def winners(bids: Sequence[Bid], seconds: float) -> list[int]:
    """Their positions. A side or an import that several need is paid for once."""
    offers = [bid.best(seconds) for bid in bids]
    paid: dict[Hashable, int] = {}
    chosen = []
    for position in sorted(range(len(bids)), key=lambda position: -offers[position][0]):
        rounds = offers[position][1]
        needs = {**bids[position].sides, **bids[position].imports}
        cost = sum(max(0, rounds - paid.get(need, 0)) * each for need, each in needs.items())
        if rounds and cost <= seconds:
            chosen.append(position)
            paid |= {need: max(rounds, paid.get(need, 0)) for need in needs}
            seconds -= cost
    return chosen
