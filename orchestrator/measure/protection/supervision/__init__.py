"""Keeps a workload away from other programs' servers and shared memory.

The kernel pauses, or holds, each system call that names an address, and the orchestrator allows or
refuses it.

A network namespace would not be enough. Containers forbid making one, Unix sockets stay reachable
from it, and it cannot report which address was asked for.
"""
