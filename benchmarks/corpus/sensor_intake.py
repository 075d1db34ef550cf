"""Take sensor messages off a queue as they arrive, validate them, and total them by site."""
import asyncio
import collections
import json
import random

from marshmallow import Schema, ValidationError, fields, validate


class Reading(Schema):
    site = fields.String(required=True, validate=validate.Length(max=12))
    taken = fields.DateTime(required=True)
    celsius = fields.Float(validate=validate.Range(-40, 60))
    tags = fields.List(fields.String())


async def receive(queue):
    rng = random.Random(23)
    for minute in range(60):
        await asyncio.sleep(0.004)
        taken = f"2024-05-01T09:{minute:02d}:00"
        burst = [{"site": f"site{rng.randrange(5)}", "taken": taken, "celsius": rng.gauss(20, 18), "tags": ["roof", "v2"]} for _ in range(300)]
        await queue.put(json.dumps(burst))
    await queue.put(None)


async def store(queue):
    schema, kept = Reading(), collections.Counter()
    while (burst := await queue.get()) is not None:
        for message in json.loads(burst):
            try:
                kept[schema.load(message)["site"]] += 1
            except ValidationError:
                kept["refused"] += 1
    return kept


async def main():
    queue = asyncio.Queue(4)
    _, kept = await asyncio.gather(receive(queue), store(queue))
    print(sorted(kept.items()))


asyncio.run(main())
