"""Small programs that verdiff runs as scripts and never imports.

All except `rattle` run on Python 3.6 with only the standard library.
"""
