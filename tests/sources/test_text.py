import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.sources.text import read_text

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
LINES = st.lists(st.text(st.characters(categories=["L", "N", "P", "Zs"]), max_size=20), max_size=5)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.py"


@settings(derandomize=True, deadline=None, database=None)
@given(LINES, st.sampled_from(ENCODINGS), st.sampled_from(["\n", "\r\n", "\r"]))
def test_the_way_of_saving_does_not_change_the_text(file, lines, encoding, line_end):
    file.write_bytes(line_end.join(["import x", *lines]).encode(encoding))
    assert read_text(file) == "\n".join(["import x", *lines])


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=40))
def test_any_bytes_give_text_or_an_input_error(file, data):
    file.write_bytes(data)
    try:
        text = read_text(file)
    except InputError as error:
        text = error.cause
    assert "\r" not in text


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("x = 'é€'".encode("cp1252"), "x = 'é€'"),
        ("# coding: koi8-r\nx = 'ж'".encode("koi8-r"), "# coding: koi8-r\nx = 'ж'"),
        (b"x = 1\r\n\x1a", "x = 1\n"),
        (b"", ""),
    ],
)
def test_old_ways_of_saving(file, data, text):
    file.write_bytes(data)
    assert read_text(file) == text


@pytest.mark.parametrize("encoding", [*ENCODINGS, "cp1252"])
@pytest.mark.parametrize(
    "text", ["x", "s = '×'", "a='°'", "t='“a” – b…'", "open(f, encoding='koi8-r')  # é"]
)
def test_short_files_are_not_misread(file, text, encoding):
    file.write_bytes(text.encode(encoding))
    assert read_text(file) == text


def test_the_limit_is_exact(file):
    file.write_bytes(b"x" * 2**20)
    assert len(read_text(file, limit=2**20)) == 2**20
    file.write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(InputError, match="larger than 1 MB"):
        read_text(file, limit=2**20)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.py"):
        read_text(tmp_path / "absent.py")
