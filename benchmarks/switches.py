"""Do the switches that ship apply to the releases that they claim, and what do they win?"""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from benchmarks.running import SUBJECTS, Bench, Row, estimate
from orchestrator.environments.index import releases
from orchestrator.files import delete
from orchestrator.fixes.settings import ALIASES
from orchestrator.fixes.switches import KNOWN, Switch, SwitchFile, read_switches

_OLDEST_PYTHON = Version("3.6")
_KERAS_2_AND_3 = ("tensorflow-cpu==2.15.1", "tensorflow-cpu==2.18.0 keras==3.8.0")
_PYTHONS = ("six==1.17.0 python=3.13", "six==1.17.0 python=3.14.0")
_OWN = SUBJECTS / "switches"
_CHECK = Path(__file__).with_name("subjects") / "switch_check.py"


class RealCase(NamedTuple):
    title: str  # how the switch's begins
    script: Path
    ends: tuple[str, str] = _KERAS_2_AND_3


REAL_CASES = (
    RealCase("Run 32 steps", _OWN / "small_batches.py"),
    RealCase("Compile the model with XLA", _OWN / "small_batches.py"),
    RealCase("Run Keras on JAX", _OWN / "small_batches.py"),
    RealCase("Use Keras 2", _OWN / "small_batches.py"),
    RealCase(
        "Use the optimisers",
        _OWN / "large_embedding.py",
        ("tensorflow-cpu==2.10.1", "tensorflow-cpu==2.12.1"),
    ),
    RealCase("Load the model without", _OWN / "h5_model.py"),
    RealCase("Accept the arguments", _OWN / "saved_lstm.py"),
    RealCase("Turn lists of numbers", _OWN / "plain_lists.py"),
    RealCase("Collect garbage", _OWN / "many_tuples.py", _PYTHONS),
)


def on_real_cases(bench: Bench) -> Iterator[Row]:
    """Each switch is given as the user's own, so it is measured even if another cures first."""
    for number, case in enumerate(REAL_CASES):
        file = bench.folder / f"switch-{number}.toml"
        file.write_text(_alone(case.title))
        words = (case.script, "--switches", file)
        run = bench.search("fix", f"switch-{number}", case.ends, *words)
        found = [each for each in run.summary["fixes"] if each["title"].startswith(case.title)]
        said = "; ".join(
            f"{each['outcome']}, results {each['output']}"
            + (f", {estimate(each['against_bad'])}" if each["against_bad"] else "")
            for each in found
        )
        what = f"“{case.title}…” on {case.script.name}"
        yield Row(what, said or "not tried", "it works", any(each["works"] for each in found))


def _alone(title: str) -> str:
    """Returns a file with one shipped switch, which then needs no sign to be tried."""
    for path in KNOWN.glob("*.toml"):
        head, *switches = path.read_text().split("[[switch]]")
        for each in switches:
            if f'title = "{title}' in each:
                return head + "[[switch]]" + re.sub(r"(?m)^suggested_by = .*\n", "", each)
    raise LookupError(title)


def at_both_ends(bench: Bench) -> Iterator[Row]:
    """Tries each switch on the oldest and the newest release in its range."""
    by_side: dict[str, list[tuple[SwitchFile, Switch]]] = defaultdict(list)
    for file in read_switches([]):
        for switch in file.switch:
            for side in _ends(file, switch):
                by_side[side].append((file, switch))
    for side, switches in by_side.items():
        failed = [
            f"{switch.title}: {problem}"
            for file, switch in switches
            if (problem := _problem(bench, side, file, switch))
        ]
        said = "; ".join([f"{len(switches) - len(failed)} of {len(switches)}", *failed])
        yield Row(f"Switches that apply to `{side}`", said, "all", not failed)
        for folder in ("environments", "downloads"):  # or they would fill a disk
            delete(bench.folder / "cache" / folder)


def _ends(file: SwitchFile, switch: Switch) -> list[str]:
    """Returns the environments at the ends of a switch's range."""
    if not file.module:
        pythons = [f"3.{minor}" for minor in range(6, 15)]
        fitting = list(SpecifierSet(switch.python).filter(pythons))
        return [f"six python={each}" for each in dict.fromkeys([fitting[0], fitting[-1]])]
    name = file.distribution or file.module
    usable = (
        Version(each.version)
        for each in releases(name)
        if not (each.yanked or each.prerelease)
        and any(Version(python) >= _OLDEST_PYTHON for python in each.pythons)
    )
    versions = list(SpecifierSet(switch.versions).filter(usable))
    return [_side(name, each) for each in dict.fromkeys([versions[0], versions[-1]])]


def _side(name: str, version: Version) -> str:
    if name == "keras" and version.major == 2:
        name, version = "tensorflow", Version(f"2.{version.minor}.0")
    if name == "keras":
        return f"tensorflow-cpu{'==2.16.1' * (version.minor == 0)} keras=={version}"
    if name == "tensorflow" and version >= Version("2.1"):
        name += "-cpu"
    return f"{name}=={version}" + f" jaxlib=={version}" * (name == "jax")


def _problem(bench: Bench, side: str, file: SwitchFile, switch: Switch) -> str:
    """Returns why a switch does not apply to an environment, or an empty string."""
    version = re.search(r"==(\d+\.\d+)", side)
    added = [each.replace("{series}", version[1] if version else "") for each in switch.packages]
    try:
        python = bench.build(" ".join([side, *added]), cache=bench.folder / "cache")
    except subprocess.CalledProcessError as error:
        return f"not built: {error.stderr.strip().splitlines()[-1]}"
    asked = switch.model_dump(mode="json") | {"module": file.module, "aliases": ALIASES}
    done = subprocess.run(
        [python, _CHECK, json.dumps(asked)],
        env=os.environ | switch.variables,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    return done.stderr.strip().splitlines()[-1] if done.returncode else ""
