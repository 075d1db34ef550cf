"""Which returns count as a script skipping its work."""

import pytest

from orchestrator.worker.programs.early_returns import RETURNED
from orchestrator.worker.programs.statements import MARK, with_marks

SKIPS = "if NEW: return"


@pytest.mark.parametrize(
    ("guard", "use", "marked"),
    [
        (SKIPS, "main()", True),
        ("if NEW: print('no'); return 0", "if __name__ == '__main__': code = main()", True),
        ("if NEW: return OK", "run(main)", True),
        (SKIPS, "thread = run(target=main)", True),
        ("if NEW: return work()", "main()", False),
        ("if NEW: work(); return", "main()", False),
        (SKIPS, "for _ in 'ab': main()", False),
        (SKIPS, "list(map(main, 'ab'))", False),
        (SKIPS, "def outer(): main()\nouter()", False),
    ],
)
def test_only_an_entry_function_that_gives_up_is_marked(guard, use, marked):
    source = f"def main(*_):\n    'Doc.'\n    {guard}\n    work()\n{use}"
    names = {"__name__": "__main__", "NEW": True, "OK": 0, "work": int, MARK: int}
    names["run"] = lambda target: target()
    exec(compile(with_marks(source, "<s>", range(9)), "<s>", "exec"), names)
    assert names.get(RETURNED, [None])[0] == (3 if marked else None)
    assert names["main"].__doc__ == "Doc."
