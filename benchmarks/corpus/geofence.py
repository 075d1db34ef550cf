"""Replay a fleet's positions, and count how often each van comes close to a restricted area."""
import dataclasses
import math
import random

from shapely.geometry import Point, box
from shapely.ops import unary_union


@dataclasses.dataclass
class Van:
    name: str
    x: float
    y: float
    alerts: int = 0

    def drive(self, rng):
        heading = rng.uniform(0, math.tau)
        self.x += math.cos(heading)
        self.y += math.sin(heading)

    @property
    def place(self):
        return Point(self.x, self.y)


def main():
    rng = random.Random(30)
    corners = [(rng.uniform(-100, 100), rng.uniform(-100, 100)) for _ in range(4)]
    restricted = unary_union([box(x, y, x + 40, y + 30) for x, y in corners])
    vans = [Van(f"van {number}", rng.uniform(-80, 80), rng.uniform(-80, 80)) for number in range(8)]
    for _ in range(6000):
        for van in vans:
            van.drive(rng)
            if restricted.distance(van.place) < 4:
                van.alerts += 1
    print({van.name: van.alerts for van in vans})


if __name__ == "__main__":
    main()
