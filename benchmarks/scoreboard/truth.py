"""What is known to be true of each upgrade in the corpus. The corpus's README lists the keys."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from benchmarks.running import ROOT

CORPUS = ROOT / "benchmarks" / "corpus"
UNOPENED = "unopened"

Aspect = Literal["body", "imports", "step", "memory", "leak", "result", "hang", "nothing"]
Subject = Literal["body", "whole", "imports", "step", "memory", "leak", "result", "hang"]
TimeFact = Literal["slower", "faster", "same", "not slower"]
Words = Annotated[re.Pattern[str], BeforeValidator(lambda text: f"(?i){text}")]

# The facts that each aspect stands for.
_MEANS: dict[Aspect, dict[Subject, str]] = {
    "body": {"body": "slower"},
    "imports": {"imports": "slower", "whole": "slower"},
    "step": {"step": "slower", "body": "slower", "whole": "slower"},
    "memory": {"memory": "more"},
    "leak": {"memory": "more", "leak": "yes"},
    "result": {"result": "differs"},
    "hang": {"hang": "yes", "body": "slower", "whole": "slower"},
    "nothing": {"body": "same", "hang": "no"},
}


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class OtherFacts(_Table):
    """What was established besides the main change. Nothing is scored against a missing fact."""

    body: TimeFact | None = None
    whole: TimeFact | None = None
    imports: TimeFact | None = None
    step: TimeFact | None = None
    memory: Literal["more", "less", "same"] | None = None
    result: Literal["equal", "differs"] | None = None


class KnownCause(_Table):
    text: str
    words: list[Words]  # an explanation is right if it has any of these


class KnownFix(_Table):
    text: str
    words: Words  # in the title of a fix, or in what it says to paste


class Truth(_Table):
    """One script, its two environments, and what the upgrade really does to it."""

    name: str
    is_unopened: bool = False
    script: Path
    companions: list[Path] = []
    old: str
    new: str
    is_long: bool = False  # a plain run takes too long to wait for, or never ends
    aspect: Aspect | None = None  # None if only other facts are known
    ratio: float | None = None
    seen: str
    lines: list[int] = []
    report: str = ""
    established: str
    also: OtherFacts = OtherFacts()
    cause: KnownCause | None = None
    false_causes: list[Words] = []
    false_statements: list[Words] = []
    fixes: list[KnownFix] = []

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.facts:
            raise ValueError("it states nothing; give `aspect` or `[also]`")
        if self.aspect and (twice := self.also.model_fields_set & _MEANS[self.aspect].keys()):
            raise ValueError(f"`aspect` already says what `also.{min(twice)}` is")
        return self

    @property
    def facts(self) -> dict[str, str]:
        """Returns all that was established, as a word for each subject."""
        meant = _MEANS[self.aspect] if self.aspect else {}
        return {**dict(meant.items()), **self.also.model_dump(exclude_none=True)}

    @property
    def is_regression(self) -> bool:
        return self.aspect not in (None, "nothing")


def load_corpus(folder: Path = CORPUS) -> list[Truth]:
    """Returns the open cases by name, and then the unopened ones."""
    paths = [*sorted(folder.glob("*.toml")), *sorted((folder / UNOPENED).glob("*.toml"))]
    return [load_truth(path) for path in paths]


def load_truth(path: Path) -> Truth:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8"))
        derived = {
            "name": path.stem,
            "is_unopened": path.parent.name == UNOPENED,
            "script": (path.parent / table.get("script", f"{path.stem}.py")).resolve(),
            "companions": [path.parent / each for each in table.get("companions", [])],
        }
        return Truth.model_validate(table | derived)
    except (tomllib.TOMLDecodeError, ValidationError) as error:
        raise SystemExit(f"{path} is no valid truth; see the corpus's README.\n{error}") from None
