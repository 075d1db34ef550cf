"""Give each parcel the delivery zone of the postcode range that it falls in."""
import collections
import random

import pandas as pd

rng = random.Random(14)


def postcode():
    return f"{rng.choice('BEGLMNSW')}{rng.randrange(100):02d} {rng.randrange(10_000):04d}"


# Each range begins at `first` and ends where the next begins.
ranges = pd.DataFrame({"first": [postcode() for _ in range(60_000)]})
ranges = ranges.drop_duplicates().sort_values("first", ignore_index=True)
ranges["zone"] = [rng.randrange(1, 7) for _ in range(len(ranges))]
firsts, zones = ranges["first"], ranges["zone"].to_numpy()

parcels = [(postcode(), rng.uniform(0.1, 20)) for _ in range(1500)]
load = collections.Counter()
for destination, kilos in parcels:
    row = firsts.searchsorted(destination, side="right") - 1
    load[int(zones[row])] += kilos

for zone, kilos in sorted(load.items()):
    print(f"zone {zone}: {kilos:.1f} kg")
