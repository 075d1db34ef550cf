"""Keeps what is private out of all that is stored or shown.

`secrets` finds the secret values, `masking` removes them from a text, and `redactor` applies both
to records, with paths and the names of user and host. `credentials` is for package indexes' URLs.
"""
