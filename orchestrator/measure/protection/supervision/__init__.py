"""Keeps a workload from what lies outside it: other programs' servers and their shared memory.

A network namespace would not do. Containers deny it, it leaves Unix sockets open, and it cannot
say what was asked for. So the kernel holds each call that names an address, and we answer it.
"""
