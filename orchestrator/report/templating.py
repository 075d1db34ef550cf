"""The Jinja2 set-up that the page and the Markdown share."""

import re
from pathlib import Path

import jinja2

from orchestrator.report import formatting
from orchestrator.report.conditions import (
    case_warnings,
    describe_machine,
    probe_warnings,
    reason_of,
)
from orchestrator.report.wording import sentence

TEMPLATES = Path(__file__).parent / "templates"

_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def template_environment(*, autoescape: bool) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=autoescape,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {
        name.removeprefix("format_"): function
        for name, function in vars(formatting).items()
        if name.startswith("format_")
    }
    environment.filters |= {"plural": formatting.plural, "machine": describe_machine}
    environment.filters |= {
        "sentence": sentence,
        "reason": reason_of,
        "case_warnings": case_warnings,
        "probe_warnings": probe_warnings,
    }
    return environment


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", _TERMINAL_ESCAPE.sub("", text))
