"""Keeps private data out of everything that is stored or shown.

Three modules find secrets: `secrets` in arguments and environment variables, `scanning` in text,
source and configuration files, and `shapes` by a secret's form alone.

`masking` removes secrets from a text, and `literals` keeps Python source valid while that is done.
`removal` removes secrets from whole stored objects. `redactor` also hides this machine's paths and
names.

`variables`, `vocabulary`, `parameters` and `digests` decide what may be shown. `credentials` and
`package_names` protect private package indexes.
"""
