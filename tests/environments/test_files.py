"""Requirements files, TOML files and ENV strings, as people save and type them."""

from datetime import date
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.environments.reading import read_side, split_words
from orchestrator.environments.spec import Pin, read_lock, write_lock
from orchestrator.errors import InputError
from orchestrator.model.environment import EnvironmentOptions

pytestmark = pytest.mark.usefixtures("cache")
seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def read(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_side(name, EnvironmentOptions())


@pytest.mark.parametrize(
    "content",
    [
        "lib==1.0\ndep==2.0",
        "lib==1.0\r\ndep==2.0\r\n".encode("utf-16"),
        "# café\r\nlib==1.0\r\ndep==2.0\r\n".encode("cp1252"),
        "\ufeff# saved\n\n  LIB == 1.0  # why\nDep==2.0\xa0\n",
        f"lib==1.0 \\\n    --hash=sha256:{'0' * 64} \\\n    --hash sha256:{'1' * 64}\ndep==2.0 \\",
        "Package    Version\n---------- -------\nlib        1.0\ndep        2.0\n",
        "WARNING: pip is old\nlib==1.0\npkg_resources==0.0.0\ndep==2.0\n",
        "```text\nlib==1.0\ndep==2.0\n```\n",
        "--prefer-binary\nlib==1.0\ndep @ file:///croot/dep_1/dep-2.0-py3-none-any.whl\n",
    ],
)
def test_a_requirements_file_however_it_was_saved(content):
    assert [str(each) for each in read("my freeze.TXT", content).requirements] == [
        "lib==1.0",
        "dep==2.0",
    ]


def test_includes_constraints_and_index_options(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    Path("sub").mkdir()
    Path("sub/base.txt").write_text("lib\n-c limits.txt\n")
    Path("sub/limits.txt").write_text("dep<2\n")
    request = read("r.txt", "-i https://${TOKEN}@example.invalid/simple --pre\n-r sub/base.txt\n")
    assert ([str(each) for each in request.requirements], request.constraints) == (
        ["lib"],
        ["dep<2"],
    )
    assert request.index_options.index == "https://secret@example.invalid/simple"
    assert request.index_options.prereleases
    assert "secret" not in repr(request)


@pytest.mark.parametrize(
    "content",
    [
        'python = "3.10"\nrequirements = ["lib==1.0"]\nas_of = 2024-04-05\nvariables.A = "0"',
        'Python = 3.10\nRequirements = "lib==1.0"\nas-of = "2024/4/5"\n[Variables]\nA = 0',
        "python = “3.10”\nrequirements = [“lib==1.0”]\nas_of = 2024-04-05\nvariables.A = false",
    ],
)
def test_a_toml_file_however_it_was_typed(content):
    request = read("prod.toml", content.encode("utf-8-sig"))
    assert (request.name, request.python, request.as_of) == ("prod", "3.10", date(2024, 4, 5))
    assert ([str(each) for each in request.requirements], request.variables) == (
        ["lib==1.0"],
        {"A": "0"},
    )


@pytest.mark.parametrize(
    ("name", "content", "hint"),
    [
        ("r.txt", "# nothing\n", "lists no packages"),
        ("r.txt", "lib\n./café\n".encode("cp1252"), "line 2: It is not text in UTF-8"),
        ("e.toml", 'requirements = ["lib"]'.encode("utf-16"), "saved as UTF-16"),
        (
            "r.txt",
            "dep\nlib=1.0\n",
            "line 2: 'lib=1.0' is not a requirement.\nDid you mean lib==1.0?",
        ),
        ("r.txt", "lib=1.0=py37_0\n", "conda"),
        ("r.txt", "-r r.txt\n", "includes itself"),
        ("r.txt", "--index_url x\n", "Did you mean --index-url?"),
        ("e.toml", 'requirement = ["lib"]', "Did you mean requirements?"),
        ("e.toml", "requirements = [lib]", "not valid TOML"),
        ("e.toml", 'requirements = ["lib"]\n[variables]\npython = "3.9"', "Move it above"),
        ("e.toml", '[project]\nname = "x"', "lists no packages"),
        ("environment.yml", "name: x", "conda"),
        ("train.py", "import lib", "is a workload"),
    ],
)
def test_a_bad_file_names_cause_and_remedy(name, content, hint):
    with pytest.raises(InputError) as raised:
        read(name, content)
    assert hint in str(raised.value)


def test_words():
    text = r"""a >= 1, < 2 b[x, y]==1, c; os_name == 'nt' env:F="-a -b" env:E= python=C:\py\3"""
    assert split_words(text) == [
        "a >= 1, < 2",
        "b[x, y]==1",
        "c; os_name == 'nt'",
        'env:F="-a -b"',
        "env:E=",
        r"python=C:\py\3",
    ]


def test_a_path_with_spaces_takes_settings():
    Path("my list.txt").write_text("lib\n")
    request = read_side("my list.txt env:FLAGS='a b' python=3.9", EnvironmentOptions())
    assert (request.name, request.variables, request.python) == ("my list", {"FLAGS": "a b"}, "3.9")


pieces = [
    *"=<>;,[]@'\"\\#*~. \n\0é-",
    "lib",
    "==",
    "1.0",
    "env:",
    "python=",
    "as-of=",
    "-r ",
    "-e ",
    "file:",
    "://",
    "requirements = ",
]
scraps = st.lists(st.sampled_from(pieces), max_size=12).map("".join)


@settings(seeded, max_examples=300)
@given(scraps, st.sampled_from(["", "r.txt", "e.toml"]))
def test_any_text_is_read_or_refused(text, name):
    try:
        request = read(name, text) if name else read_side(text, EnvironmentOptions())
    except InputError as error:
        assert error.cause  # noqa: PT017
    else:
        assert request.requirements or request.existing


@settings(seeded, max_examples=30)
@given(
    st.dictionaries(
        st.from_regex(r"[a-z]{1,5}(-[a-z]{1,3})?", fullmatch=True),
        st.tuples(
            st.from_regex(r"[0-9]\.[0-9]{1,2}(rc1|\+cpu)?", fullmatch=True),
            st.sets(st.binary(min_size=32, max_size=32), max_size=2),
        ),
        max_size=4,
    )
)
def test_a_lock_round_trips(packages):
    pins = [
        Pin(name, version, tuple(sorted(f"sha256:{each.hex()}" for each in hashes)))
        for name, (version, hashes) in sorted(packages.items())
    ]
    assert read_lock(write_lock(pins)) == pins
