"""Folder trees laid out as the kernel lays them out under Slurm, systemd and Docker."""

import math

import pytest

from orchestrator.measure.host import machine
from orchestrator.measure.host.cgroups import Cgroups

GB = 2**30


@pytest.fixture
def host(tmp_path):
    """Mounts are (root, folder, file system, options)."""

    def make(memberships, mounts, files):
        top = tmp_path / "sys fs"
        for name, value in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{value}\n")
        escaped = str(top).replace(" ", r"\040")
        lines = [
            f"30 25 0:26 {root} {escaped}/{folder} rw,nosuid shared:4 - {system} cgroup {options}\n"
            for root, folder, system, options in mounts
        ]
        (tmp_path / "mountinfo").write_text("".join(lines))
        (tmp_path / "cgroup").write_text(memberships)
        return Cgroups.of(tmp_path)

    return make


def limits(groups):
    return groups.cpu_quota(), groups.memory_limit(), groups.throttled_seconds()


def test_the_tightest_limit_above_a_systemd_scope_holds(host):
    groups = host(
        "0::/user.slice/user-1000.slice/run-r1.scope\n",
        [("/", "v2", "cgroup2", "rw,nsdelegate")],
        {
            "v2/cpu.stat": "usage_usec 99",
            "v2/user.slice/cpu.max": "150000 100000",
            "v2/user.slice/cpu.stat": "nr_throttled 3\nthrottled_usec 2000000",
            "v2/user.slice/memory.max": 8 * GB,
            "v2/user.slice/user-1000.slice/cpu.max": "400000 100000",
            "v2/user.slice/user-1000.slice/memory.high": 2 * GB,
            "v2/user.slice/user-1000.slice/run-r1.scope/cpu.max": "max 100000",
            "v2/user.slice/user-1000.slice/run-r1.scope/cpu.stat": "throttled_usec 0",
            "v2/user.slice/user-1000.slice/run-r1.scope/memory.max": "max",
            "v2/system.slice/memory.max": 1,
        },
    )
    assert limits(groups) == (1.5, 2 * GB, 2.0)


def test_a_slurm_job_on_version_1_sets_the_memory_that_may_be_used(host, monkeypatch):
    groups = host(
        "5:cpuset:/other\n4:cpu,cpuacct:/slurm/job_7/step_0\n3:memory:/slurm/job_7/step_0\n0::/\n",
        [
            ("/", "unified", "cgroup2", "rw"),
            ("/", "cpuset", "cgroup", "rw,cpuset"),
            ("/", "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"),
            ("/", "memory", "cgroup", "rw,memory"),
        ],
        {
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": 50000,
            "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/slurm/job_7/cpu.stat": "throttled_time 3000000000",
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/slurm/job_7/memory.limit_in_bytes": 64 * 2**20,
        },
    )
    assert limits(groups) == (0.5, 64 * 2**20, 3.0)
    monkeypatch.setattr(machine, "_CGROUPS", groups)
    assert (machine.cpu_quota(), machine.usable_memory_mb()) == (0.5, 64)


@pytest.mark.parametrize(
    ("memberships", "mount", "name"),
    [
        ("3:memory:/docker/abc\n", ("/docker/abc", "m", "cgroup", "rw,memory"), "limit_in_bytes"),
        ("0::/\n", ("/", "m", "cgroup2", "rw"), "max"),
    ],
)
def test_a_container_sees_its_own_group_as_the_root(host, memberships, mount, name):
    assert host(memberships, [mount], {f"m/memory.{name}": GB}).memory_limit() == GB


def test_a_system_without_cgroups_has_no_limits(tmp_path):
    assert limits(Cgroups.of(tmp_path)) == (math.inf, math.inf, 0)
