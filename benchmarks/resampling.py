"""Further comparisons of an environment with itself, made from the rounds of real ones.

The two sides are the same, so swapping them in any round gives a run that was just as likely.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

from orchestrator.analysis.contrasts import all_contrasts
from orchestrator.analysis.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.measure.scheduling.stopping import is_settled, open_contrasts
from orchestrator.model.run import Run
from orchestrator.model.sample import Sample, Visit
from orchestrator.store.folder import load_run

Rounds = list[tuple[Sample, Sample]]


def verdicts(folders: Sequence[Path], times: int, alone: bool = False) -> Iterator[str]:
    """`folders` hold runs of one workload, on two sides. A case's rounds in all are pooled.

    `alone` judges each case as if the run had no other, to share its error rate or its noise.
    """
    runs = [load_run(folder) for folder in folders]
    pools: dict[str, Rounds] = {}
    for run in runs:
        for contrast in all_contrasts(run, run.manifest.cases):
            if contrast.baseline[0] == contrast.other[0]:
                pools.setdefault(contrast.case.name, []).extend(contrast.rounds)
    manifest = runs[0].manifest
    cases = [case.model_copy(update={"reference": None}) for case in manifest.cases]
    for seed in range(times):
        random = Random(seed)
        for chosen in [[case] for case in cases] if alone else [cases]:
            changes = {"cases": chosen, "comparison_count": len(chosen)}
            run = Run(manifest.model_copy(update=changes))
            _measure(run, {name: random.sample(p, len(p)) for name, p in pools.items()}, random)
            times_found = (each.time() for each in all_contrasts(run, chosen))
            yield from (each.verdict for each in times_found if each.rounds >= MIN_ROUNDS)


def _measure(run: Run, pools: dict[str, Rounds], random: Random) -> None:
    """By the product's rule for stopping. No round is used twice, so a case may run out."""
    names = [environment.name for environment in run.manifest.environments]
    for number in range(MAX_ROUNDS):
        cases = [case for case in run.manifest.cases if pools[case.name]]
        for contrast in open_contrasts(run, cases, is_settled, MAX_ROUNDS):
            swapped = zip(pools[contrast.case.name].pop(), random.sample(names, 2), strict=True)
            samples = [s.model_copy(update={"env": env, "round": number}) for s, env in swapped]
            run.add(Visit(samples=samples))
