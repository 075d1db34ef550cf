"""Turns findings into sentences. `analysis` returns only data, and this package has the words.

Each module of this package registers the types that it describes on the function `sentence`. All
the modules are imported below, so the wording for a new finding needs only one new file.
"""

import importlib
import pkgutil
from functools import singledispatch

from pydantic import JsonValue

from orchestrator.model.records import Notice, Record


@singledispatch
def sentence(finding: object) -> str:
    """Returns the report's text for a finding, or "" if there is none."""
    return ""


@singledispatch
def as_json(finding: Record) -> dict[str, JsonValue]:
    """Returns the JSON object that stands for a search's or probe's result in `summary.json`.

    By default, that is all the fields of the result.
    """
    return finding.model_dump()


sentence.register(Notice, str)

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
