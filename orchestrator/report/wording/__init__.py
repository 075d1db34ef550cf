"""Findings as sentences. Analysis yields data, and every word about it is chosen here.

A module of this package registers its types on `sentence`. All are imported below, so a new
finding's wording is one new file.
"""

import importlib
import pkgutil
from functools import singledispatch

from pydantic import JsonValue

from orchestrator.model.records import Notice, Record


@singledispatch
def sentence(finding: object) -> str:
    """Returns what the report says of a finding, which may be nothing."""
    return ""


@singledispatch
def as_json(finding: Record) -> dict[str, JsonValue]:
    """Returns a search's or a probe's object in `summary.json`: by default, its fields."""
    return finding.model_dump()


sentence.register(Notice, str)

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
