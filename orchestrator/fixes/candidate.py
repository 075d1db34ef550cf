"""A candidate fix: one change to try on the bad side."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.environments.spec import Spec
from orchestrator.fixes.patches import Patch
from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.fix import Fix
from orchestrator.model.variant import Intervention
from orchestrator.phrases import join_words
from orchestrator.redaction.redactor import Redactor


@dataclass(frozen=True, eq=False)
class Candidate:
    fix: Fix  # what is said of it, as yet without a measurement
    suggested: bool = False  # by the evidence, so it is among the first to be tried
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    interventions: tuple[Intervention, ...] = ()
    additions: tuple[str, ...] = ()  # packages that it needs beside those that are there
    patch: Patch | None = None  # to the user's files
    spec: Spec | None = None  # in place of the bad side's
    suits_good_side: bool = True  # it can be applied there too, to tell a cure from a general gain

    @property
    def changes(self) -> tuple[object, ...]:
        """Returns a candidate fix's variables, interventions and edited files, for hashing."""
        files = [(each.name, each.new) for each in self.patch.files] if self.patch else []
        return self.variables, self.interventions, files

    @property
    def diff(self) -> str:
        """Returns the candidate's diff, or an empty string if it changes more than files."""
        more = self.variables or self.interventions or self.additions or self.spec
        return self.patch.diff() if self.patch and not more else ""

    def combines_with(self, other: "Candidate") -> bool:
        ours, theirs = (each.patch.edits if each.patch else () for each in (self, other))
        overlap = any(a.clashes_with(b) for a in ours for b in theirs)
        clash = self.variables.keys() & other.variables.keys() or (self.spec and other.spec)
        return not (overlap or clash)


def patching(fix: Fix, patch: Patch, suggested: bool) -> Candidate:
    """Returns a candidate fix that applies a patch to the user's files.

    If the patch changes existing lines, the fix gets the kind `edit`, because its text then quotes
    the user's code.
    """
    lines, where = patch.to_paste()
    said = {"apply": lines, "where": where, "kind": fix.kind if patch.only_adds else "edit"}
    return Candidate(fix.model_copy(update=said), suggested, patch=patch)


def combined(parts: Sequence[Candidate], code: UserFiles) -> Candidate | None:
    """Returns one candidate that applies all of `parts`, or None if their edits conflict."""
    edits = [edit for each in parts if each.patch for edit in each.patch.edits]
    patch = code.patch(edits)
    if edits and not patch:
        return None
    first, fixes = parts[0], [each.fix for each in parts]
    titles = [first.fix.title, *(each.title[0].lower() + each.title[1:] for each in fixes[1:])]
    # Two edits may change one line, so the lines to paste come from the joint patch.
    steps = [patch.to_paste()] if patch else []
    steps += [(each.fix.apply, each.fix.where) for each in parts if not each.patch]
    headed = "\n".join(f"# {where}\n{lines}" if where else lines for lines, where in steps)
    lines, where = steps[0] if len(steps) == 1 else (headed, "")
    said = {
        # The lines of an edit are the user's source, which its kind keeps from being published.
        "kind": "edit" if any(each.kind == "edit" for each in fixes) else first.fix.kind,
        "title": join_words(titles),
        "apply": lines,
        "where": where,
        "side_effects": " ".join(filter(None, (each.side_effects for each in fixes))),
        "reference": "",
        "undoes": any(each.undoes for each in fixes),
        "broad": any(each.broad for each in fixes),
        "confirms": [],
    }
    return Candidate(
        first.fix.model_copy(update=said),
        variables={name: value for each in parts for name, value in each.variables.items()},
        interventions=tuple(item for each in parts for item in each.interventions),
        additions=tuple(item for each in parts for item in each.additions),
        patch=patch,
        spec=next((each.spec for each in parts if each.spec), None),
        suits_good_side=all(each.suits_good_side for each in parts),
    )


def shell_lines(
    variables: Mapping[str, str | None], packages: Sequence[str] = (), private: bool = True
) -> str:
    """Returns the shell commands that install the packages and set or unset the variables.

    If `private`, the values may be the user's secrets, and are redacted.
    """
    given = {name: value for name, value in variables.items() if value is not None}
    shown = Redactor().variables(given) if private else given
    lines = [shlex.join(["pip", "install", *packages])] if packages else []
    lines += [f"export {name}={shlex.quote(value)}" for name, value in shown.items()]
    return "\n".join([*lines, *(f"unset {name}" for name in variables if name not in given)])
