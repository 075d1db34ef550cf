"""A candidate fix: one change to try on the bad side."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.environments.spec import Layer, Spec
from orchestrator.fixes.patches import Patch
from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.fix import Fix
from orchestrator.model.variant import Intervention
from orchestrator.phrases import join_words
from orchestrator.redaction.redactor import Redactor

# The chance that a candidate cures the regression. These only put the candidates in order.
SURE = 1.0  # the user asked for it, or the sides differ in it
LIKELY = 0.5  # the cause points at it
POSSIBLE = 0.25  # the slow code reads it
UNLIKELY = 0.02  # only its library has to do with the slow code


@dataclass(frozen=True, eq=False)
class Candidate:
    fix: Fix  # what is said of it, as yet without a measurement
    chance: float = UNLIKELY
    price: float = 1.0  # of trying it, in executions
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets one
    interventions: tuple[Intervention, ...] = ()
    layer: Layer | None = None  # packages that it installs
    patch: Patch | None = None  # to the user's files
    spec: Spec | None = None  # in place of the bad side's
    suits_good_side: bool = True  # it can be applied there too, to tell a cure from a general gain
    is_blind: bool = False  # nothing says what it does, so only equal results can vouch for it
    is_asked_for: bool = False  # so it is confirmed even if another has cured the regression
    regroups_steps: bool = False  # so one of its steps cannot be set against one without it

    @property
    def changes(self) -> tuple[object, ...]:
        """Returns all that a candidate fix changes, for hashing."""
        files = [(each.name, each.new) for each in self.patch.files] if self.patch else []
        return self.variables, self.interventions, files, self.layer, self.spec

    @property
    def diff(self) -> str:
        """Returns the candidate's diff, or an empty string if it changes more than files."""
        more = self.variables or self.interventions or self.layer or self.spec
        return self.patch.diff() if self.patch and not more else ""

    def combines_with(self, other: "Candidate") -> bool:
        ours, theirs = (each.patch.edits if each.patch else () for each in (self, other))
        overlap = any(a.clashes_with(b) for a in ours for b in theirs)
        both_install = all(each.layer or each.spec for each in (self, other))
        # The lines of such a fix are more than its patch, and cannot be joined with another's.
        is_mixed = any(each.patch and (each.layer or each.variables) for each in (self, other))
        clash = self.variables.keys() & other.variables.keys()
        return not (overlap or both_install or is_mixed or clash)


class Lead(NamedTuple):
    """A place to look for candidates. Looking may take time, so it waits for its turn."""

    chance: float  # of its best candidate
    price: float
    follow: Callable[[], Iterable[Candidate]]


def patching(fix: Fix, patch: Patch, chance: float) -> Candidate:
    """Returns a candidate fix that applies a patch to the user's files.

    If the patch changes existing lines, the fix gets the kind `edit`, because its text then quotes
    the user's code.
    """
    lines, where = patch.to_paste()
    said = {"apply": lines, "where": where, "kind": fix.kind if patch.only_adds else "edit"}
    return Candidate(fix.model_copy(update=said), chance, patch=patch)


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
        # The lines of these are source code, which their kind keeps from being published.
        "kind": next((f.kind for f in fixes if f.kind in ("edit", "revert")), first.fix.kind),
        "title": join_words(titles),
        "apply": lines,
        "where": where,
        "side_effects": " ".join(filter(None, (each.side_effects for each in fixes))),
        "undoes": any(each.undoes for each in fixes),
        "broad": any(each.broad for each in fixes),
    }
    return Candidate(
        Fix.model_validate(said),
        chance=min(each.chance for each in parts),
        variables={name: value for each in parts for name, value in each.variables.items()},
        interventions=tuple(item for each in parts for item in each.interventions),
        layer=next((each.layer for each in parts if each.layer), None),
        patch=patch,
        spec=next((each.spec for each in parts if each.spec), None),
        suits_good_side=all(each.suits_good_side for each in parts),
        is_blind=any(each.is_blind for each in parts),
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
