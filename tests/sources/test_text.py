import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.sources.text import (
    read_for_secrets,
    read_loosely,
    read_source,
    read_toml,
    read_unicode,
)

UTF8 = ["utf-8", "utf-8-sig"]
WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32"]
TAKES = {
    read_source: UTF8,
    read_toml: UTF8,
    read_unicode: UTF8 + WIDE,
    read_loosely: UTF8 + WIDE,
    read_for_secrets: UTF8 + WIDE,
}
READINGS = [(read, encoding) for read, encodings in TAKES.items() for encoding in encodings]
LINES = st.lists(st.text(st.characters(categories=["L", "N", "P", "Zs"]), max_size=20), max_size=5)
SHORT = ["s = '×'", "a='°'", "t='“a” – b…'", "open(f, encoding='koi8-r')  # é", "\n\n\nx = 'é'"]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.py"


@settings(derandomize=True, deadline=None, database=None)
@given(LINES, st.sampled_from(READINGS), st.sampled_from(["\n", "\r\n", "\r"]))
def test_the_way_of_saving_does_not_change_the_text(file, lines, reading, line_end):
    read, encoding = reading
    file.write_bytes(line_end.join(["import x", *lines]).encode(encoding))
    assert read(file) == "\n".join(["import x", *lines])


@settings(derandomize=True, deadline=None, database=None)
@given(st.binary(max_size=40), st.sampled_from(list(TAKES)))
def test_any_bytes_give_text_or_an_input_error(file, data, read):
    file.write_bytes(data)
    try:
        text = read(file)
    except InputError as error:
        text = error.cause
    assert "\r" not in text


def test_python_is_read_by_its_coding_declaration(file):
    file.write_bytes("# coding: koi8-r\nx = 'ж'".encode("koi8-r"))
    assert read_source(file) == "# coding: koi8-r\nx = 'ж'"
    file.write_bytes(b"# coding: klingon\n")
    with pytest.raises(InputError, match="unknown encoding: klingon"):
        read_source(file)


@pytest.mark.parametrize("text", ["", "x", *SHORT])
def test_short_files_are_not_misread(file, text):
    for read, encoding in [*READINGS, (read_for_secrets, "cp1252")]:
        file.write_bytes(text.encode(encoding))
        assert read(file) == text


@pytest.mark.parametrize("read", [read_source, read_toml])
@pytest.mark.parametrize("encoding", WIDE)
def test_python_and_toml_in_a_wide_encoding_are_refused_by_its_name(file, read, encoding):
    file.write_bytes("x = 1\n".encode(encoding))
    with pytest.raises(InputError, match=f"saved as {encoding[:6].upper()}, .*\nSave it as UTF-8"):
        read(file)


@pytest.mark.parametrize("read", [read_source, read_toml, read_unicode])
@pytest.mark.parametrize("text", SHORT)
def test_a_code_page_is_not_guessed(file, read, text):
    file.write_bytes(text.encode("cp1252"))
    with pytest.raises(InputError, match=r"can't decode byte .*\nSave it as UTF-8"):
        read(file)


def test_the_limit_is_exact(file):
    file.write_bytes(b"x" * 2**20)
    assert len(read_unicode(file, limit=2**20)) == 2**20
    file.write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(InputError, match="larger than 1 MB"):
        read_unicode(file, limit=2**20)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*absent\.py"):
        read_source(tmp_path / "absent.py")
