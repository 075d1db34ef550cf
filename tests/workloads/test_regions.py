from orchestrator.workloads import find_workloads


def test_a_statement_in_a_with_block_has_it_as_parent(tmp_path):
    path = tmp_path / "nested.py"
    path.write_text(
        "with a:\n    x = 1\n    with b:\n        y = 2\n    z = 3\nwith c: w = 4\nv = 5\n"
    )
    regions, (task,) = find_workloads([path], "script")[0].outline([], executor=None)
    assert [region.parent for region in regions] == [None, 0, 0, 2, 0, None, None, None]
    assert [index for index, each in enumerate(regions) if each.is_exit] == [task["exit_index"]]
