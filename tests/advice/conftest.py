import re
import textwrap

import pytest

from orchestrator.advice.advising import advise_sources

PRELUDE = "import numpy as np\nimport tensorflow as tf\n"


@pytest.fixture
def check():
    """Asserts that a rule reports exactly the lines that end in `# found`."""

    def run(rule, source, others=None):
        sources = {"main.py": source, **(others or {})}
        sources = {path: textwrap.dedent(text) for path, text in sources.items()}
        if "import " not in sources["main.py"]:
            sources["main.py"] = PRELUDE + sources["main.py"]
        for path, text in sources.items():
            compile(text, path, "exec")
        expected = {
            (path, number)
            for path, text in sources.items()
            for number, line in enumerate(text.splitlines(), start=1)
            if re.search(r"# found$", line)
        }
        findings = [finding for finding in advise_sources(sources) if finding.rule == rule]
        assert {(finding.path, finding.line) for finding in findings} == expected
        return findings

    return run
