"""The user's own lines: is the right one first, and does watching them change anything?"""

from collections.abc import Iterator

from benchmarks.running import CASES, UPGRADES, Bench, Row, agree, estimate

FIRST_LINES = {"house_prices": 16, "sensor_report": 22, "lite_export": 31}
NULL_RUNS = 20


def first_lines(bench: Bench) -> Iterator[Row]:
    for name, expected in FIRST_LINES.items():
        sides, script = UPGRADES[name], CASES / f"{name}.py"
        run = bench.compare(name, sides, script)
        (line,) = run.comparisons[0]["lines"][:1]
        yield Row(
            f"The first line of {name}",
            f"{line['line']}, at {estimate(line['time'])}, in {run.seconds:.0f} s",
            str(expected),
            line["line"] == expected and line["headlined"],
        )
        plain = bench.compare(f"{name}-plain", sides, script, "--no-lines", "--no-profile").timing
        yield Row(
            "… its ratio, with and without lines",
            f"{estimate(run.timing)} against {estimate(plain)}",
            "the intervals meet",
            agree(run.timing, plain),
        )


def lines_against_themselves(bench: Bench) -> Iterator[Row]:
    names, flagged, judged = list(FIRST_LINES), 0, 0
    for number in range(NULL_RUNS):
        name = names[number % len(names)]
        side = UPGRADES[name][number % 2]
        run = bench.compare(f"lines-{number}", [side, side], CASES / f"{name}.py", "--no-profile")
        lines = run.comparisons[0]["lines"]
        judged += len(lines)
        flagged += sum(
            e["time"]["verdict"] == "slower" or bool(e["memory_delta_mb"]) for e in lines
        )
    yield Row(
        f"Lines flagged in {NULL_RUNS} runs of those scripts against themselves",
        f"{flagged} of {judged}",
        "none",
        judged > 0 and not flagged,
    )
