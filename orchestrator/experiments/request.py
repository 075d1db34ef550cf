"""What a caller asks for."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.model.environment import EnvironmentOptions
from orchestrator.model.run import Settings, Shard


@dataclass(frozen=True)
class Request:
    workloads: tuple[Path, ...] = ()  # none means the built-in suite
    environments: tuple[str, ...] = ()  # none means the default ones
    settings: Settings = field(default_factory=Settings)
    options: EnvironmentOptions = field(default_factory=EnvironmentOptions)
    out: Path | None = None
    resume: bool = False
    shard: Shard | None = None

    def command(self) -> list[str]:
        """The words that repeat the whole comparison."""
        sides = [word for text in self.environments for word in ("-e", text)]
        return ["verdiff", "compare", *map(str, self.workloads), *sides, *self.option_words()]

    def option_words(self) -> list[str]:
        settings, options, usual = self.settings, self.options, Settings()
        valued = {
            "-k": settings.filter,
            "--kind": settings.kind,
            "--cpus": settings.cpus,
            "--lanes": settings.lanes,
            "--python": options.python,
            "--as-of": options.as_of,
            "--backend": options.backend if options.backend != "uv" else None,
            "--threshold": settings.threshold * 100
            if settings.threshold != usual.threshold
            else None,
            "--timeout": settings.timeout,
            "--budget": settings.budget,
            "--memory-limit": settings.memory_limit_mb,
            "--device": settings.device if settings.device != usual.device else None,
        }
        flags = {
            "--quick": settings.quick,
            "--compat-v1": settings.compat_v1,
            "--no-fork": settings.fresh_processes,
            "--no-slice": not settings.slicing,
            "--no-profile": not settings.diagnose,
            "--no-source": not settings.include_source,
            "--allow-open-port": settings.allow_open_port,
            "--allow-writes": settings.allow_writes,
        }
        words = [flag for flag, given in flags.items() if given]
        for flag, value in [*valued.items(), *(("--with", each) for each in options.with_packages)]:
            if value is not None:
                words += [flag, f"{value:g}" if isinstance(value, float) else str(value)]
        return [*words, "--", *settings.script_args] if settings.script_args else words
