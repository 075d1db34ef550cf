from orchestrator.sources.alignment import Statement, matching_lines, shared_groups


def groups(*sources):
    versions = [
        (
            text,
            [Statement(n, line.startswith("import")) for n, line in enumerate(text.split("\n"), 1)],
        )
        for text in sources
    ]
    found = shared_groups(versions)
    return found and [[sorted(set(found[0])).index(group) for group in own] for own in found]


def test_lines_are_matched_when_moved_or_slightly_changed():
    old = "a = 1\nresult = model.predict(x)\nsomething_else()"
    new = "import os\na = 1\n  result = model.predict_on_batch(x)\nz"
    assert matching_lines(old, new) == {1: 2, 2: 3}


def test_a_statement_of_one_side_joins_the_next_of_its_kind():
    assert groups("import a\nfit()", "import a\nimport zzzzzzzzzzzz\nx = 1\nfit()") == [
        [0, 1],
        [0, 0, 1, 1],
    ]


def test_rewritten_statements_are_one_group():
    own, theirs = "load()\nmodel.fit(x)\nreport()", "load()\ns = S()\nwhile True: go\nreport()"
    assert groups(own, theirs) == [[0, 1, 2], [0, 1, 1, 2]]


def test_a_block_around_an_import_stays_an_import_when_it_gains_a_call():
    plain = "try:\n  import a\nexcept: pass\nfit()", [Statement(1, True), Statement(4, False)]
    text = "try:\n  import a\n  a.set()\nexcept: pass\nfit()"
    own, theirs = shared_groups([plain, (text, [Statement(1, False), Statement(5, False)])])
    assert (theirs, [each.is_import for each in own]) == (own, [True, False])


def test_a_side_without_a_body_has_nothing_to_share():
    assert groups("import a\nfit()", "import a") is None
