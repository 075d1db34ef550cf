"""The types that describe a requested comparison or search, with all of its options."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from orchestrator.errors import InputError
from orchestrator.model.environment import EnvironmentOptions
from orchestrator.model.run import Settings, Shard
from orchestrator.options import OPTIONS


@dataclass(frozen=True)
class Request:
    workloads: tuple[Path, ...] = ()  # none means the built-in suite
    environments: tuple[str, ...] = ()  # none means the default ones
    settings: Settings = field(default_factory=Settings)
    options: EnvironmentOptions = field(default_factory=EnvironmentOptions)
    out: Path | None = None
    resume: bool = False
    shard: Shard | None = None

    @classmethod
    def of(
        cls, workloads: tuple[Path, ...], environments: tuple[str, ...], given: Mapping[str, Any]
    ) -> "Request":
        """Builds a request from options as the user typed them. A bad value raises an error.

        `given` holds `out`, `resume`, `script_args` and the options, keyed by field name.
        """
        values = {"script_args": given["script_args"]}
        for option in OPTIONS:
            if (value := given.get(option.field)) is not None:
                values[option.field] = value / 100 if option.metavar == "PERCENT" else value
        shared = {name: values.pop(name) for name in asdict(EnvironmentOptions()) if name in values}
        try:
            settings = Settings(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{first['loc'][0]}: {first['msg']}.") from error
        options = EnvironmentOptions(**shared)
        return cls(workloads, environments, settings, options, given["out"], given["resume"])

    def values(self) -> dict[str, Any]:
        """Returns the value of every option, keyed by field."""
        return dict(self.settings) | asdict(self.options)

    def command(self) -> list[str]:
        """Returns the command line that repeats the whole comparison."""
        sides = [word for text in self.environments for word in ("-e", text)]
        return ["verdiff", "compare", *map(str, self.workloads), *sides, *self.option_words()]

    def option_words(self) -> list[str]:
        arguments = self.settings.script_args
        return [*self._changed_options(), *(["--", *arguments] if arguments else [])]

    def _changed_options(self) -> Iterator[str]:
        values, defaults = self.values(), Request().values()
        for option in OPTIONS:
            value = values[option.field]
            if value == defaults[option.field]:
                continue
            if option.is_switch:
                yield option.flag
                continue
            for each in value if option.multiple else [value]:
                typed = each * 100 if option.metavar == "PERCENT" else each
                yield from (option.flag, f"{typed:g}" if isinstance(typed, float) else str(typed))


@dataclass(frozen=True)
class SearchRequest:
    comparison: Request  # of one workload; its environments are the good and the bad one
    metric: Literal["time", "memory", "output", "any"] = "time"
    line: int | None = None
    cell: int | None = None
    keep: bool = False  # the environments that the search builds
    shares_budget: bool = False  # --budget is for all its trials together, and not for each
    is_for_reproducer: bool = False  # and for nothing else

    def command(self, verb: str, own: list[str]) -> list[str]:
        """Returns the command line that repeats the search."""
        comparison = self.comparison
        good, bad = comparison.environments
        words = ["verdiff", verb, *map(str, comparison.workloads), "--good", good, "--bad", bad]
        if self.metric != ("any" if self.shares_budget else "time"):
            words += ["--metric", self.metric]
        if self.line:
            words += ["--line", str(self.line)]
        if self.cell:
            words += ["--cell", str(self.cell)]
        if self.keep:
            words.append("--keep")
        return [*words, *own, *comparison.option_words()]


@dataclass(frozen=True)
class ChangeOptions:
    """How far a search goes on from the first bad release."""

    functions: bool = True
    commits: bool = False
    repo: str | None = None  # a path or a URL
    ticket: bool = True  # `investigate` ends with a reproducer and the newest release

    def words(self, commits_by_default: bool = False) -> list[str]:
        words = [] if self.functions else ["--no-functions"]
        if self.commits != commits_by_default:
            words.append("--commits" if self.commits else "--no-commits")
        words += [] if self.ticket else ["--no-ticket"]
        return [*words, *(["--repo", self.repo] if self.repo else [])]


@dataclass(frozen=True)
class BisectOptions:
    package: str | None = None
    fixed: bool = False
    pre: bool = False
    yanked: bool = False
    nightly: bool = False
    latest: bool = True

    def words(self) -> list[str]:
        switches = [
            f"--{name}" for name in ("fixed", "pre", "yanked", "nightly") if getattr(self, name)
        ]
        named = ["--package", self.package] if self.package else []
        if not self.latest:
            switches.append("--no-latest")
        return [*named, *switches]


@dataclass(frozen=True)
class FixOptions:
    guesses: tuple[str, ...] = ()
    switch_files: tuple[Path, ...] = ()

    def words(self) -> list[str]:
        given = [("--try", each) for each in self.guesses]
        given += [("--switches", str(each)) for each in self.switch_files]
        return [word for pair in given for word in pair]
