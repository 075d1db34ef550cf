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
_OPTIMISERS = ("tensorflow-cpu==2.10.1", "tensorflow-cpu==2.12.1")
_PYTHONS = ("six==1.17.0 python=3.13", "six==1.17.0 python=3.14.0")
_NUMPY_FOR_TENSORFLOW = "numpy<2.6"  # TensorFlow 2.22 cannot be imported beside a later one
_OWN = SUBJECTS / "switches"
_CHECK = Path(__file__).with_name("subjects") / "switch_check.py"


class RealCase(NamedTuple):
    script: Path
    titles: tuple[str, ...]  # how those of the switches begin; all are in one file
    ends: tuple[str, str] = _KERAS_2_AND_3


REAL_CASES = (
    RealCase(_OWN / "h5_model.py", ("Load the model without",)),
    RealCase(_OWN / "saved_lstm.py", ("Accept the arguments",)),
    RealCase(_OWN / "plain_lists.py", ("Turn lists of numbers",)),
    RealCase(_OWN / "many_tuples.py", ("Collect garbage",), _PYTHONS),
    RealCase(_OWN / "large_embedding.py", ("Use the optimisers",), _OPTIMISERS),
    RealCase(
        _OWN / "tagger_fit.py", ("Run 32 steps", "Compile the model with", "Run Keras on JAX")
    ),
)


def on_real_cases(bench: Bench) -> Iterator[Row]:
    """Each switch is given as the user's own, so it is measured even if another cures first."""
    for case in REAL_CASES:
        name = case.script.stem
        file = bench.folder / f"{name}.toml"
        file.write_text(_only(case.titles))
        words = (case.script, "--switches", file, "--budget", "600")
        tried = bench.search("fix", name, case.ends, *words).summary["fixes"] or []
        for title in case.titles:
            found = [each for each in tried if each["title"].startswith(title)]
            said = "; ".join(
                f"{each['outcome']}, results {each['output']}"
                + (f", {estimate(each['against_bad'])}" if each["against_bad"] else "")
                for each in found
            )
            is_sound = any(each["works"] or each["outcome"] == "no_gain" for each in found)
            yield Row(f"“{title}…” on {name}", said or "not tried", "it applies", is_sound)


def _only(titles: tuple[str, ...]) -> str:
    """Returns a file with some shipped switches, which then need no sign to be tried."""
    for path in KNOWN.glob("*.toml"):
        head, *switches = path.read_text().split("[[switch]]")
        if chosen := [
            s for s in switches if s.lstrip().removeprefix('title = "').startswith(titles)
        ]:
            return re.sub(r"(?m)^suggested_by = .*\n", "", "[[switch]]".join([head, *chosen]))
    raise LookupError(titles)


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
    companions = {"jax": f" jaxlib=={version}", "torch": " numpy"}
    return f"{name}=={version}{companions.get(name, '')}"


def _problem(bench: Bench, side: str, file: SwitchFile, switch: Switch) -> str:
    """Returns why a switch does not apply to an environment, or an empty string."""
    version = re.search(r"==(\d+\.\d+)", side)
    added = [each.replace("{series}", version[1] if version else "") for each in switch.packages]
    added += [_NUMPY_FOR_TENSORFLOW] * side.startswith("tensorflow")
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
