"""Turns a `--try` value, which is the user's own guess at a fix, into a candidate fix.

The value is a line of Python, or environment variables and requirements.
"""

import ast
import re
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.environments.reading import split_words
from orchestrator.environments.spec import Layer
from orchestrator.environments.variables import checked_variables
from orchestrator.errors import InputError
from orchestrator.fixes.candidate import SURE, Candidate, shell_lines
from orchestrator.fixes.packages import installing
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.settings import ALIASES, setting
from orchestrator.model.fix import Fix
from orchestrator.redaction.redactor import Redactor
from orchestrator.sources.top_level import parse

_VARIABLE = re.compile(r"(?:(?i:env):(\w+)|([A-Z_][A-Z0-9_]*))=(?!=)(.*)", re.DOTALL)
_FORMS = (
    "Give variables (TF_ENABLE_ONEDNN_OPTS=0), requirements (keras==3.4.1), or Python that uses a "
    "library (tf.config.optimizer.set_jit(True))."
)


@dataclass(frozen=True)
class Guess:
    code: str = ""
    package: str = ""  # after whose import the code runs
    variables: tuple[tuple[str, str], ...] = ()
    requirements: tuple[str, ...] = ()

    def __str__(self) -> str:
        """Returns the user's guess as text. Variables start with `env:`, for redaction to find."""
        quoted = (f"env:{n}='{v}'" if " " in v else f"env:{n}={v}" for n, v in self.variables)
        return self.code or " ".join([*quoted, *self.requirements])


def read_guess(text: str) -> Guess:
    text = text.strip()
    if not _VARIABLE.match(text) and (package := _package_used(text)):
        return Guess(text, package)
    variables, requirements = {}, []
    for word in split_words(re.sub(r"(?<!\S)(?=[A-Z_][A-Z0-9_]*=(?!=))", "env:", text)):
        if match := _VARIABLE.fullmatch(word):
            variables[match[1] or match[2]] = re.sub(r"""^(["'])(.*)\1$""", r"\2", match[3])
            continue
        try:
            requirements.append(str(Requirement(word)))
        except InvalidRequirement:
            raise InputError(f"--try cannot use {Redactor().text(word)!r}.", _FORMS) from None
    if not (variables or requirements):
        raise InputError("--try was given nothing to try.", _FORMS)
    return Guess("", "", tuple(checked_variables(variables, "--try").items()), tuple(requirements))


def _package_used(text: str) -> str | None:
    """Returns the first package that a line of Python imports, calls or assigns to, or None."""
    for node in (parse(text) or ast.Module([], [])).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = node.names[0].name if isinstance(node, ast.Import) else node.module
            return (module or "").partition(".")[0]
        acts = isinstance(node, ast.Assign) or isinstance(getattr(node, "value", None), ast.Call)
        if acts and (root := re.match(r"(\w+)\.", ast.unparse(node))):
            return ALIASES.get(root[1], root[1])
    return None


def guessed(guess: Guess, regression: Regression) -> Candidate:
    title = f"Your guess, `{Redactor().text(str(guess))}`"
    if guess.code:
        fix = Fix(kind="setting", title=title)
        found = setting(fix, guess.package, guess.code, regression.code, SURE)
        return replace(found, is_asked_for=True, is_blind=True)
    found = Candidate(Fix(kind="variable", title=title, where="before Python starts"))
    if guess.requirements:
        found = installing(Layer(guess.requirements), title)
    found.fix.apply = shell_lines(dict(guess.variables), guess.requirements)
    return replace(found, chance=SURE, variables=dict(guess.variables), is_asked_for=True)
