"""Generates a library's git history: merges, moved files, broken commits, and one bad commit."""

import random
import subprocess
from dataclasses import dataclass, field, replace

FUNCTIONS = ("parse", "check", "score", "render")


@dataclass(frozen=True)
class State:
    """What a commit's files are made from. A merge takes the later value of each part."""

    edits: tuple[int, ...] = (0,) * len(FUNCTIONS)
    is_slow: bool = False
    is_in_src: bool = False
    is_renamed: bool = False
    is_broken: bool = False

    def merged(self, other):
        return State(
            tuple(map(max, self.edits, other.edits)),
            self.is_slow or other.is_slow,
            self.is_in_src or other.is_in_src,
            self.is_renamed or other.is_renamed,
        )

    def package(self):
        module = "engine" if self.is_renamed else "core"
        code = "def step(n):\n    return n + 1\n\n"
        for name, edits in zip(FUNCTIONS, self.edits, strict=True):
            repeats = 40 if self.is_slow and name == "score" else 1
            code += (
                f"\ndef {name}(n):\n    edits = {edits}\n"
                f"    for _ in range({repeats}):\n        n = step(n) - 1\n    return n\n\n"
            )
        code += f"\ndef work(n):\n    return {'('.join(FUNCTIONS)}(n{')' * len(FUNCTIONS)}\n"
        broken = "raise ImportError('half done')\n" if self.is_broken else ""
        return {
            "lib/__init__.py": f"from lib.{module} import work\nfrom lib import names\n{broken}",
            "lib/names.py": "NAMES = ['a', 'b']\n",
            f"lib/{module}.py": code,
        }

    def repository(self):
        prefix = "src/" if self.is_in_src else ""
        files = {prefix + path: text for path, text in self.package().items()}
        return files | {"tests/names.py": "NAMES = []\n", "README.md": "lib\n"}


@dataclass
class History:
    states: list[State] = field(default_factory=list)
    parents: list[list[int]] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    planted: int = 0

    def add(self, state, *parents):
        self.states.append(state)
        self.parents.append(list(parents))
        return len(self.states) - 1


def generate(seed, commits=60):
    """Returns a history whose first commit is good, and whose last has the planted slowdown."""
    rng, history = random.Random(seed), History()
    events = dict(
        zip(rng.sample(range(commits), 3), ("is_slow", "is_in_src", "is_renamed"), strict=True)
    )
    tips = [history.add(State())]  # the main line, a branch of it, a branch of that
    for number in range(commits):
        if len(tips) < 3 and rng.random() < 0.2:
            tips.append(tips[-1])
        line = rng.randrange(len(tips))
        edits = list(history.states[tips[line]].edits)
        edits[rng.randrange(len(edits))] = number + 1
        changes = {"edits": tuple(edits), "is_broken": rng.random() < 0.15}
        changes |= {events[number]: True, "is_broken": False} if number in events else {}
        tips[line] = history.add(replace(history.states[tips[line]], **changes), tips[line])
        history.planted = tips[line] if events.get(number) == "is_slow" else history.planted
        while len(tips) > 1 and (rng.random() < 0.15 or number == commits - 1):
            branch = tips.pop()
            if branch != tips[-1]:
                merged = history.states[tips[-1]].merged(history.states[branch])
                tips[-1] = history.add(merged, tips[-1], branch)
    history.add(replace(history.states[tips[0]], is_broken=False), tips[0])
    return history


def write(history, folder, tags=("v1.0", "v2.0")):
    """Makes the repository, with the tags on its first and its last commit."""
    stream = ""
    for number, (state, parents) in enumerate(zip(history.states, history.parents, strict=True)):
        message = f"Change {number} (#{100 + number})"
        stream += f"commit refs/heads/main\nmark :{number + 1}\n"
        stream += f"committer A <a@example.com> {1_700_000_000 + 3600 * number} +0000\n"
        stream += f"data {len(message)}\n{message}\n"
        stream += "".join(
            f"{w} :{p + 1}\n" for w, p in zip(("from", "merge"), parents, strict=False)
        )
        stream += "deleteall\n"
        for path, text in state.repository().items():
            stream += f"M 644 inline {path}\ndata {len(text)}\n{text}\n"
    for tag, mark in zip(tags, (1, len(history.states)), strict=False):
        stream += f"reset refs/tags/{tag}\nfrom :{mark}\n"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", folder], check=True)
    words = ["git", "fast-import", "--quiet", "--export-marks=marks"]
    subprocess.run(words, input=stream.encode(), cwd=folder, check=True)
    marks = dict(line[1:].split() for line in (folder / "marks").read_text().splitlines())
    history.ids = [marks[str(number + 1)] for number in range(len(history.states))]
    return folder
