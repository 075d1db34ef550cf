import ast

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.worker.programs.statements import MARK, outline, with_marks

simple = st.sampled_from(
    ["import os", "log.append(1)", "x = 2; log.append(x)", "def f():\n    pass"]
)
headers = st.sampled_from(
    ["if __name__ == '__main__':", "with quiet():", "for _ in range(2):", "if not log:"]
)


def block(header, body):
    return "\n".join([header, *(f"    {line}" for part in body for line in part.split("\n"))])


statements = st.recursive(
    simple, lambda inner: st.builds(block, headers, st.lists(inner, min_size=1, max_size=3))
)


def run(code):
    scope = {"__name__": "__main__", "log": [], "marks": []}
    exec("from contextlib import nullcontext as quiet", scope)
    scope[MARK] = scope["marks"].append
    exec(code, scope)
    return scope


@given(st.sampled_from(["", '"""Doc."""\nfrom __future__ import division\n']), st.lists(statements))
@settings(derandomize=True, deadline=None, max_examples=80)
def test_marks_change_nothing_and_reach_every_statement(preamble, parts):
    source = preamble + "\n".join(parts)
    cuts = outline(source)
    marked = run(compile(with_marks(source, "<s>", range(len(cuts))), "<s>", "exec"))
    plain = run(compile(ast.parse(source), "<s>", "exec"))
    assert (marked["log"], marked.get("__doc__")) == (plain["log"], plain.get("__doc__"))
    assert list(dict.fromkeys(marked["marks"])) == list(range(len(cuts)))


def test_what_counts_as_an_import():
    source = (
        "try:\n    import a\nexcept ImportError:\n    a = None\n"
        "try:\n    import b\n    b.train()\nfinally:\n    pass\n"
        "@decorated\ndef f():\n    import c\n"
    )
    found = [(cut["line"], cut["is_import"]) for cut in outline(source)]
    assert found == [(1, True), (5, False), (10, False)]
