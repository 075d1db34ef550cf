"""Prints how many lines `verdiff advise` checks per CPU second.

Usage: python benchmarks/advice_speed.py FOLDER...

The time covers finding, reading, parsing and checking the files. Only lines that were checked
count: a notebook's code, not its JSON, and nothing of a file that does not parse.
"""

import argparse
import gc
import time
from pathlib import Path

from orchestrator.advice.advising import advise


def main() -> None:
    parser = argparse.ArgumentParser(description="Lines that advise checks per CPU second.")
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    for folder in parser.parse_args().folders:
        gc.collect()
        began = time.process_time()
        advice = advise([folder])
        seconds = time.process_time() - began
        print(
            f"{folder}: {advice.files} files, {advice.lines:,} lines, "
            f"{len(advice.findings)} findings, {len(advice.unparsed)} not checked, "
            f"{seconds:.2f} s, {advice.lines / seconds:,.0f} lines per CPU second"
        )


if __name__ == "__main__":
    main()
