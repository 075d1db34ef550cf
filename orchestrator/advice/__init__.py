"""Finds slow TensorFlow patterns in source code, without running the code.

`reading` reduces each file to its calls and the values that reach those calls. `program` links the
files together. Each rule in `rules` searches the linked program for one pattern. If the source
leaves a doubt, a rule reports nothing, because nobody reads advice that is often wrong.
"""
