"""The patterns that find secrets must match alike on every Python that verdiff runs on."""

import importlib
import pkgutil
import re
from re import _parser

from orchestrator import redaction


def test_no_pattern_has_a_possessive_quantifier():
    """Python matches those wrongly up to 3.11.4, and Debian 12 ships 3.11.2."""
    names = (
        f"{redaction.__name__}.{each.name}" for each in pkgutil.iter_modules(redaction.__path__)
    )
    values = (value for name in names for value in vars(importlib.import_module(name)).values())
    patterns = [value for value in values if isinstance(value, re.Pattern)]
    parsed = {each.pattern: repr(_parser.parse(each.pattern, each.flags)) for each in patterns}
    assert len(parsed) > 20
    assert [text for text, tree in parsed.items() if "POSSESSIVE" in tree] == []
