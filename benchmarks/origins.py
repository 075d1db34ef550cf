"""Changed results: is an unchanged result left alone?"""

from collections.abc import Iterator

from benchmarks.running import CASES, NEW, OLD, Bench, Row


def changed_results(bench: Bench) -> Iterator[Row]:
    lengths = {"cut at a window": ["--window", "2"], "run to its end": ["--", "--ticks", "2000"]}
    for number, (how, words) in enumerate(lengths.items()):
        script = CASES / "long_control_loop.py"
        run = bench.compare(f"control-{number}", [OLD, NEW], script, "--quick", *words)
        output = run.comparisons[0]["output"]
        yield Row(f"long_control_loop's output, {how}", output, "not differs", output != "differs")
