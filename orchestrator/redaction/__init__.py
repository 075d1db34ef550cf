"""Keeps what is private out of all that is stored or shown.

Secrets are found by `secrets` (arguments and variables), `scanning` (text, source and configuration
files) and `shapes` (any name). `masking` removes them from a text, `literals` keeps source valid
meanwhile, and `removal` does so for whole records. `redactor` adds this machine's paths and names.
`variables`, `vocabulary`, `parameters` and `digests` say what may be shown. `credentials` and
`package_names` are for package indexes.
"""
