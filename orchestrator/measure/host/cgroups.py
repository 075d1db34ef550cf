"""The limits that a container, Slurm or systemd puts on this process, in cgroups v1 and v2.

A limit on any group above ours binds us too, so each is the tightest on the way to the root.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Cgroups:
    """The folders of this process's cgroups and of all their parent groups."""

    cpu: tuple[Path, ...]
    memory: tuple[Path, ...]

    @classmethod
    def of(cls, process: Path = Path("/proc/self")) -> "Cgroups":
        return cls(_folders(process, "cpu"), _folders(process, "memory"))

    def cpu_quota(self) -> float:
        """Returns how many CPUs the groups allow to be kept busy."""
        return min(map(_quota, self.cpu), default=math.inf)

    def memory_limit(self) -> float:
        """Returns the tightest limit on memory, in bytes.

        `memory.high` counts too: past it a process is not killed, but it is slowed down.
        """
        names = ("memory.max", "memory.high", "memory.limit_in_bytes")
        limits = (_read(folder / name).strip() for folder in self.memory for name in names)
        return min((int(limit) for limit in limits if limit.isdigit()), default=math.inf)

    def throttled_seconds(self) -> float:
        """Returns for how long CPU quotas have held the groups back so far.

        A group counts only the time that is due to its own quota, so the groups are added up.
        """
        found = (
            re.search(r"throttled_(usec|time) (\d+)", _read(folder / "cpu.stat"))
            for folder in self.cpu
        )
        return sum(int(each[2]) / (1e6 if each[1] == "usec" else 1e9) for each in found if each)


def _quota(folder: Path) -> float:
    version_1 = (_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    found = re.match(r"(\d+)\s+(\d+)", _read(folder / "cpu.max") or " ".join(version_1))
    return int(found[1]) / int(found[2]) if found else math.inf


def _folders(process: Path, controller: str) -> tuple[Path, ...]:
    memberships = re.findall(r"(?m)^\d+:([^:]*):(.*)$", _read(process / "cgroup"))
    groups = {name: group for names, group in memberships for name in names.split(",")}
    # A controller that no v1 hierarchy has belongs to v2, whose line names none.
    name, system = (controller, "cgroup") if controller in groups else ("", "cgroup2")
    group = PurePosixPath(groups.get(name, "/"))
    mounts = re.findall(
        rf"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - {system} \S+ (\S+)$", _read(process / "mountinfo")
    )
    for escaped_root, mount_point, options in mounts:
        # A container is often given only its own part of the hierarchy.
        root = _unescaped(escaped_root)
        if (not name or name in options.split(",")) and group.is_relative_to(root):
            below = group.relative_to(root)
            return tuple(Path(_unescaped(mount_point), each) for each in (below, *below.parents))
    return ()


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
