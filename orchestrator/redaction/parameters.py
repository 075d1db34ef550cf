"""Builds the names of parameterised cases, without publishing a secret or a row of data.

A parameter's value is shown if the source code contains it, unless it is a secret, an e-mail
address or a long number. Any other value is replaced by a stand-in such as `<email_2>`. The
stand-in has the argument's name, and a number that counts that argument's hidden values in the
function.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from orchestrator.model.case import Case
from orchestrator.model.records import Record
from orchestrator.model.run import Manifest, Run
from orchestrator.redaction import scanning
from orchestrator.redaction.masking import HIDDEN, MASK
from orchestrator.redaction.removal import SecretRemover
from orchestrator.redaction.vocabulary import Vocabulary

_STAND_IN = re.compile(rf"\[.*(<\w+_\d+>|{MASK.pattern})")
# An e-mail address, or the number of a card, an account or a telephone. A size ends in zeros.
_PERSONAL = re.compile(r"\w@[\w-]+\.[A-Za-z]|(?<![\d.])(?:\d{9,}[1-9]|\d{4}(?:[ -]\d{4}){3})")


class CaseParameter(NamedTuple):
    name: str  # of the argument
    text: str  # of its value, as the case's name has it


def has_stand_in(name: str) -> bool:
    return bool(_STAND_IN.search(name))


class CaseNames:
    """Builds the names of cases, with private parameter values hidden.

    If cases are listed in the same order, they get the same names, in every shard and on resuming.
    """

    def __init__(self, remover: SecretRemover, stored: Iterable[Case] = ()) -> None:
        """Creates a builder that has named no case yet.

        `stored` holds the cases of a run that is being resumed. If an older release named them
        without hiding values, they keep those names.
        """
        self._remover = remover
        self._raw = {case.name for case in stored if case.raw_parameters}
        self._hidden: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        self._names: dict[str, str] = {}  # by the original
        self._originals: dict[str, str] = {}

    def of(
        self, stem: str, parts: Sequence[CaseParameter], separator: str, written: Vocabulary
    ) -> str:
        """Returns the name of a case. The same case has the same name on every side."""
        if not parts:
            return self._remover.name(stem)
        original = f"{stem}[{separator.join(part.text for part in parts)}]"
        if original not in self._names:
            shown = separator.join(self.part(stem, part, written) for part in parts)
            raw = self._remover.name(original)
            name = raw if raw in self._raw else self._remover.name(f"{stem}[{shown}]")
            self._names[original] = name
            self._originals[name] = original
        return self._names[original]

    def part(self, stem: str, parameter: CaseParameter, written: Vocabulary) -> str:
        """Returns how a parameter's value appears in a case's name: as itself or as a stand-in.

        `stem` is the case's name without its parameters.
        """
        found = list(scanning.in_pair(*parameter))
        self._remover.learn(found)
        masked = self._remover.name(f"[{parameter.text}]")[1:-1]
        if not found and (MASK.fullmatch(masked) or _may_stay(parameter.text, written)):
            return masked
        name = re.sub(r"\W+", "_", parameter.name)
        positions = self._hidden[stem, name]
        return f"<{name}_{positions.setdefault(parameter.text, len(positions) + 1)}>"

    def matching(self, names: Sequence[str], pattern: str) -> set[str]:
        """Returns the case names that the `-k` pattern selects.

        The pattern may match a name as it is shown, or with its hidden parameter values.
        """
        spelt = [(name, each) for name in names for each in (name, self._originals.get(name, name))]
        chosen = {name for name, each in spelt if pattern in each or re.search(pattern, each)}
        return chosen or {name for name, each in spelt if re.search(pattern, each, re.IGNORECASE)}

    def legend(self, cases: Iterable[Case]) -> str:
        """Returns a text that lists each case with hidden parameter values, beside the real values.

        Secrets stay masked even in this text.
        """
        names = (case.name for case in cases if case.name in self._originals)
        lines = (f"{name}\t{self._originals[name]}\n" for name in names if has_stand_in(name))
        return self._remover.text("".join(lines))


def with_vetted_names(run: Run, sources: Mapping[str, str]) -> Run:
    """Returns a run with private parameter values hidden in case names that were never checked.

    A value counts as private if the workload's source does not contain it. Without the source that
    cannot be judged, and the names are left unchanged.
    """
    manifest, written = run.manifest, Vocabulary(sources.values())
    checked = {w.name for w in manifest.workloads if w.path in sources and not w.built_in}
    label = f"shard{manifest.shard.index}" if manifest.shard else "param"
    names: dict[str, str] = {}
    for case in manifest.cases:
        stem, _, values = case.name.partition("[")
        is_raw = case.raw_parameters and case.workload in checked and not case.self_timed
        if is_raw and not _may_stay(MASK.sub("", values), written):
            stand_in = f"<{label}_{len(names) + 1}>"
            names[case.name], case.spelling = f"{stem}[{stand_in}]", case.spelling and stand_in
        case.raw_parameters = False
    vetted = _Renamer(names).run(run) if names else run
    if any(has_stand_in(case.name) for case in vetted.manifest.cases):
        _vet_filters(vetted.manifest)
    return vetted


def _may_stay(value: str, written: Vocabulary) -> bool:
    return written.spells(value) and not _PERSONAL.search(value)


def _vet_filters(manifest: Manifest) -> None:
    """Replaces a run's `-k` pattern if the pattern reveals a hidden parameter value.

    The new pattern selects the same cases. In a shard, the pattern is hidden instead.
    """
    names = list(dict.fromkeys(case.selector or case.name for case in manifest.cases))
    shown = Vocabulary(names)
    # A shard knows only its own cases.
    same_cases = HIDDEN if manifest.shard else f"^({'|'.join(map(re.escape, names))})$"

    def vetted(pattern: str) -> str:
        is_shown = shown.spells(pattern) or any(pattern in name for name in names)
        return pattern if is_shown and pattern != HIDDEN else same_cases

    manifest.settings.filter = manifest.settings.filter and vetted(manifest.settings.filter)
    words = manifest.command
    if "-k" in words[: words.index("--") if "--" in words else -1]:
        position = words.index("-k") + 1
        words[position] = vetted(words[position])


class _Renamer(SecretRemover):
    """Replaces case names everywhere in a run, including in messages and `-k` patterns."""

    def __init__(self, names: Mapping[str, str]) -> None:
        super().__init__()
        self._names = {**names, **{re.escape(old): re.escape(new) for old, new in names.items()}}
        self._pattern = re.compile("|".join(map(re.escape, self._names)))

    def _field(self, record: Record, key: str, value: object) -> object:
        return self._walk(value, "name")

    def name(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._names[match[0]], text) if "[" in text else text
