"""Samples a script's Python stacks from outside, by reading its memory.

A sampler inside the process would need a signal or a thread. Either runs only where the
interpreter lets it, which is late after a native call, and either can change the program.
"""
