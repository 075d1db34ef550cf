import json

import pytest

from orchestrator import api
from tests.driving import side


def test_compare_and_load(tmp_path):
    (tmp_path / "bench.py").write_text("def time_a():\n    return sum(range(100))\n")
    result = api.compare(tmp_path / "bench.py", [side(), side()], out=tmp_path / "run", quick=True)
    assert result.exit_code() == 0
    loaded = api.load(result.folder)
    assert loaded.summary() == json.loads((result.folder / "summary.json").read_text())
    assert list(loaded.comparisons()["case"]) == ["bench.time_a"]
    assert loaded.samples()["round"].nunique() >= 3


@pytest.mark.parametrize("wrong", [{"threshold": -1}, {"cpus": -1}, {"filter": "["}])
def test_bad_input(wrong):
    with pytest.raises(api.InputError, match=next(iter(wrong))):
        api.compare(**wrong)
