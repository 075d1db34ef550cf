"""`nox -s benchmark -- [NAME...]`: prints each measure's rows as Markdown as it ends.

`corpus` stands alone and has options of its own, which `corpus --help` lists.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    accuracy,
    environments,
    fixes,
    gpus,
    lines,
    long_jobs,
    origins,
    projects,
    scripts,
    speed,
    suites,
    supervision,
    switches,
    view,
)
from benchmarks.running import Bench, print_rows
from benchmarks.scoreboard import command as scoreboard

MEASURES = {
    "null": accuracy.against_itself,
    "planted": accuracy.known_slowdown,
    "small": accuracy.small_slowdown,
    "replay": accuracy.replayed,
    "fork": accuracy.forked_against_fresh,
    "overhead": accuracy.harness_overhead,
    "gpu": gpus.planted,
    "gpu-scripts": gpus.dispatched,
    "gpu-devices": gpus.devices,
    "gpu-fit": gpus.long_fit,
    "peers": speed.against_pyperf,
    "asv": speed.against_asv,
    "view": view.cost_of_the_view,
    "supervision": supervision.cost_of_supervision,
    "scripts": scripts.slicing,
    "scripts-null": scripts.against_themselves,
    "tests-null": suites.against_themselves,
    "empty-tests": suites.empty_tests,
    "hyperfine": speed.against_hyperfine,
    "hour": long_jobs.an_hour,
    "two-speeds": scripts.two_speeds,
    "origins": origins.changed_results,
    "suite": speed.default_suite,
    "suite-hog": speed.suite_beside_hog,
    "quick": speed.quick_suite,
    "environments": environments.building,
    "minors": environments.every_minor,
    "scale": speed.scaling,
    "long-loop": long_jobs.control_loop,
    "long-fit": long_jobs.fit,
    "original": long_jobs.original_script,
    "lines": lines.first_lines,
    "lines-null": lines.lines_against_themselves,
    "fix-loop": fixes.tensor_equality,
    "fix-null": fixes.nothing_helps,
    "switches": switches.on_real_cases,
    "switch-ranges": switches.at_both_ends,
    "project": projects.bumped_lock,
    "investigate": fixes.investigation,
}
DEFAULT = ("peers", "null", "planted", "fork", "overhead")


def main() -> None:
    if sys.argv[1:2] == ["corpus"]:
        sys.exit(scoreboard.main(sys.argv[2:]))
    parser = argparse.ArgumentParser(prog="nox -s benchmark --", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASURES))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs in this new folder")
    arguments = parser.parse_args()
    if "corpus" in arguments.names:
        parser.error("`corpus` must come first, and cannot be joined with other measures")
    if unknown := set(arguments.names) - MEASURES.keys():
        parser.error(f"there is no measure {min(unknown)!r}; choose from {', '.join(MEASURES)}")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((arguments.keep or Path(scratch)).absolute())
        names = arguments.names or DEFAULT
        missed = print_rows(row for name in names for row in MEASURES[name](bench))
    sys.exit(missed)


main()
