"""What a caller asks of a search."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.experiments.request import Request

Metric = Literal["time", "memory"]


@dataclass(frozen=True)
class SearchRequest:
    comparison: Request  # of one workload; its environments are the good and the bad one
    metric: Metric = "time"
    line: int | None = None
    cell: int | None = None
    keep: bool = False  # the environments that the search builds

    def command(self, verb: str, own: list[str]) -> list[str]:
        """The words that repeat the search."""
        comparison = self.comparison
        good, bad = comparison.environments
        words = ["verdiff", verb, *map(str, comparison.workloads), "--good", good, "--bad", bad]
        words += ["--metric", self.metric] * (self.metric != "time")
        words += ["--line", str(self.line)] * bool(self.line)
        words += ["--cell", str(self.cell)] * bool(self.cell)
        return [*words, *["--keep"] * self.keep, *own, *comparison.option_words()]


@dataclass(frozen=True)
class BisectOptions:
    package: str | None = None
    fixed: bool = False
    pre: bool = False
    yanked: bool = False
    nightly: bool = False
    latest: bool = True

    def words(self) -> list[str]:
        flags = {
            "--fixed": self.fixed,
            "--pre": self.pre,
            "--yanked": self.yanked,
            "--nightly": self.nightly,
            "--no-latest": not self.latest,
        }
        named = ["--package", self.package] if self.package else []
        return [*named, *(flag for flag, given in flags.items() if given)]
