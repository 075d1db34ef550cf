"""The comment that silences a line: `# verdiff: ignore` or `# verdiff: ignore[rule, rule]`."""

import contextlib
import io
import re
import tokenize

from orchestrator.advice.values import Call, Module

_MARK = re.compile(r"verdiff\s*:\s*ignore\b(?:\s*\[([^\]]*)\])?", re.IGNORECASE)


def silenced_lines(text: str) -> dict[int, frozenset[str]]:
    """A comment on a line of its own silences the next line."""
    silenced: dict[int, frozenset[str]] = {}
    if not _MARK.search(text):
        return silenced
    # A file that does not tokenize is reported by the parser.
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT and (mark := _MARK.search(token.string)):
                alone = token.line.lstrip().startswith("#")
                rules = re.findall(r"[\w-]+", (mark[1] or "").lower().replace("_", "-"))
                silenced[token.start[0] + alone] = frozenset(rules)
    return silenced


def silences(module: Module, line: int, rule: str) -> bool:
    rules = module.silenced.get(line)
    return rules is not None and (not rules or rule in rules)


def is_silenced(call: Call, rule: str) -> bool:
    """Formatters move a comment to the last line of a statement, so its first and last count."""
    module = call.function.module
    return bool(module.silenced) and any(
        silences(module, line, rule) for line in (call.line, *call.statement)
    )
