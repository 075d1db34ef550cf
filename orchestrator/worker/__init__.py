"""Runs inside the environments under test: standard library only, Python 3.6 and later.

The worker decides nothing. It does what it is told and reports what it saw.
"""
