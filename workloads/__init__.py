"""The built-in suite: asv-format workloads that run unchanged on TensorFlow 1.15 and later.

A call does the same work however many came before it, and returns a value that is equal on every
version wherever there is one. Importing a file has no effect: eager execution is process-wide, so
each case chooses its mode in `setup`. The cases time steady loops, not the first use of what
`setup` built, so every file sets `verdiff_setup_once`.
"""
