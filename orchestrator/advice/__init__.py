"""Finds slow TensorFlow patterns in source, without running it.

`reading` reduces each file to its calls and the values that reach them, `program` links the files,
and each rule in `rules` is a query on the result. Where the source leaves a doubt, a rule stays
quiet: advice that is often wrong is not read.
"""
