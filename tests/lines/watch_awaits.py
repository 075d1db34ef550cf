"""Prints as JSON in which of its functions' `await`s each small program was seen to wait.

It runs on every Python. A thread stands in for the sampler.
"""

import asyncio
import collections
import json
import os
import sys
import threading
import time

checkout = os.path.abspath(os.path.join(__file__, *[os.pardir] * 3))
sys.path.insert(0, os.path.join(checkout, "orchestrator"))
__import__("worker.programs.awaits").programs.awaits.show_awaits()

WAIT = 0.15


async def first(seconds=WAIT):
    await asyncio.sleep(seconds)


async def second():
    await asyncio.sleep(WAIT)


async def heartbeat():
    while True:
        await asyncio.sleep(0.01)


async def rows():
    await first()
    yield 1


async def in_a_generator():
    async for _ in rows():
        pass


async def beside_a_heartbeat():
    beating = asyncio.ensure_future(heartbeat())
    await asyncio.wait_for(first(), 5)
    await asyncio.wait([asyncio.ensure_future(first())])
    if hasattr(asyncio, "TaskGroup"):
        async with asyncio.TaskGroup() as group:
            group.create_task(first())
    beating.cancel()
    await asyncio.wait([beating])


async def gathered():
    await asyncio.gather(first(), second())


async def behind_a_semaphore():
    async def limited():
        async with semaphore:
            await first(WAIT / 10)

    semaphore = asyncio.Semaphore(1)
    await asyncio.gather(*(limited() for _ in range(10)))


async def at_a_queue():
    async def produce():
        await first()
        queue.put_nowait(1)

    queue = asyncio.Queue()
    producing = asyncio.ensure_future(produce())
    await queue.get()
    await producing


async def for_a_thread():
    await asyncio.get_event_loop().run_in_executor(None, time.sleep, WAIT)


def watch(program):
    seen, done, main = collections.Counter(), threading.Event(), threading.get_ident()

    def sample():
        while not done.wait(0.002):
            frame = sys._current_frames()[main]
            if "seconds_to_wait" in frame.f_code.co_varnames:
                while frame.f_code.co_filename != __file__:
                    frame = frame.f_back
                seen[f"{frame.f_code.co_name}+{frame.f_lineno - frame.f_code.co_firstlineno}"] += 1

    loop, sampler = asyncio.new_event_loop(), threading.Thread(target=sample)
    asyncio.set_event_loop(loop)
    sampler.start()
    loop.run_until_complete(program())
    done.set()
    sampler.join()
    loop.close()
    return {line: count / sum(seen.values()) for line, count in seen.items()}


programs = in_a_generator, beside_a_heartbeat, gathered, behind_a_semaphore, at_a_queue
print(json.dumps({each.__name__: watch(each) for each in (*programs, for_a_thread)}))
