"""From written files, through their descriptions, to a verdict."""

import gzip
import io
import itertools
import json
import pickle
import struct
import zipfile
from datetime import UTC, datetime

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from orchestrator.analysis.substance import Substance
from orchestrator.analysis.written import compare_file, compare_files
from orchestrator.measure.results import descriptions
from orchestrator.measure.results.descriptions import Describer
from orchestrator.measure.results.incidental import Incidental
from orchestrator.model.written import Effects
from orchestrator.report.wording import sentence

NOW = datetime(2031, 5, 6, 12, tzinfo=UTC)
NOISE = np.random.default_rng(0).standard_normal(5000).astype("float32")
ROUNDED = NOISE * np.float32(1.000002)
CHANGED = np.where(np.arange(5000) == 777, NOISE + 0.05, NOISE)


def describer(cut=False):
    return Describer(Incidental(NOW), Substance(), cut)


@pytest.fixture
def described(tmp_path):
    numbers = itertools.count()

    def describe(files, cut=False):
        paths = {name: tmp_path / str(next(numbers)) for name in files}
        for name, content in files.items():
            paths[name].write_bytes(content.encode() if isinstance(content, str) else content)
        stored = Effects(files=describer(cut).files(paths)).model_dump_json()
        return Effects.model_validate_json(stored).files

    return describe


@pytest.fixture
def compare(described):
    def only(name, old, new, cut=False):
        sides = ([described({name: content}, cut)] * 2 for content in (old, new))
        (output,) = compare_files(*sides, cut)
        return output

    return only


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def zipped(members, year=2020):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0)), content)
    return buffer.getvalue()


def columns(write=pa.parquet.write_table, options=(), **named):
    return saved(lambda buffer: write(pa.table(named), buffer, **dict(options)))


def hdf5(attributes=(), **datasets):
    def save(buffer):
        with h5py.File(buffer, "w") as file:
            file.update({f"group/{name}": values for name, values in datasets.items()})
            file.attrs.update(attributes)

    return saved(save)


def picture(note, pixels):
    chunks = ((b"tEXt", note), (b"IDAT", pixels))
    packed = (struct.pack(">I4s", len(data), kind) + data + bytes(4) for kind, data in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


def table(values, spelling="{}"):
    return "id,score\n" + "".join(f"{n},{spelling.format(v)}\n" for n, v in enumerate(values))


def by_name(values):
    return json.dumps({f"user{n}": float(value) for n, value in enumerate(values)})


def ids(value):
    return value if isinstance(value, str) and len(value) < 16 and "." in value else ""


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.csv", table(NOISE), table(ROUNDED)),
        ("a.csv", table(NOISE, "{:.4f}"), table(ROUNDED, "{:.4f}")),
        ("a.csv", table(NOISE, "{:.4f}"), table(NOISE, "{:.18e}")),
        ("a.csv", "x,y\r\n1,2.0\r\n", '"y","x"\n2,1\n'),
        ("a.csv", "at,n\n2031-05-06 11:59:01,4\n", "at,n\n2031-05-06 11:59:07,4\n"),
        ("a.tsv", "tf_version\tn\n2.15\t4\n", "tf_version\tn\n2.22\t4\n"),
        ("a.json", '{"a": 1, "b": [0.5]}', '{\n "b": [0.5],\n "a": 1.0\n}'),
        ("a.json", '{"by": "keras 2.15.0", "n": 4}', '{"by": "keras 3.8.0", "n": 4}'),
        ("a.json", by_name(NOISE), by_name(ROUNDED)),
        ("a.npy", saved(np.save, NOISE), saved(np.save, ROUNDED.astype(">f8"))),
        ("a.npz", saved(np.savez, x=NOISE), saved(np.savez_compressed, x=ROUNDED)),
        ("a.txt", saved(np.savetxt, NOISE), saved(np.savetxt, ROUNDED)),
        ("a.parquet", columns(x=NOISE), columns(x=ROUNDED, options={"row_group_size": 99})),
        ("a.parquet", columns(x=["cat"]), columns(x=pa.array(["cat"]).dictionary_encode())),
        ("a.parquet", columns(x=[NOISE, NOISE[:9]]), columns(x=[ROUNDED, ROUNDED[:9]])),
        ("a.feather", *(columns(pa.feather.write_feather, x=each) for each in (NOISE, ROUNDED))),
        ("a.h5", hdf5({"version": 1}, x=NOISE), hdf5({"version": 2}, x=ROUNDED)),
        ("a.txt", "Tue May  6 11:59:01 2031\nsum 6", "Tue May  6 12:00:09 2031\nsum 6"),
        ("a.csv.gz", gzip.compress(b"1,2", mtime=1), gzip.compress(b"1,2.0", mtime=2)),
        ("a.zip", zipped({"a.csv": "1,2"}), zipped({"a.csv": "1,2"}, year=2021)),
        (
            "a.keras",
            zipped({"metadata.json": "1", "weights.h5": "w"}),
            zipped({"weights.h5": "w", "metadata.json": "2"}, year=2021),
        ),
        ("a.png", picture(b"matplotlib 3.1", b"a"), picture(b"matplotlib 3.10", b"a")),
        ("a.pkl", pickle.dumps([1]), pickle.dumps([1])),
    ],
    ids=ids,
)
def test_equal(compare, name, old, new):
    assert compare(name, old, new).verdict == "equal"


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.csv", "333", "666"),
        ("a.parquet", columns(x=NOISE), columns(x=CHANGED)),
        ("a.parquet", columns(x=["cat", None]), columns(x=["cat", "dog"])),
        ("a.parquet", columns(x=[{"n": 1}]), columns(x=[{"n": 2}])),
        ("a.parquet", columns(x=[[1, 2], [3]]), columns(x=[[1], [2, 3]])),
        ("a.h5", hdf5(x=NOISE), hdf5(x=CHANGED)),
        ("a.h5", hdf5({"loss": 0.5}, x=["cat"]), hdf5({"loss": 0.6}, x=["cat"])),
        ("a.csv", table(NOISE), table(CHANGED)),
        ("a.csv", table(NOISE, "{:.4f}"), table(CHANGED, "{:.4f}")),
        ("a.csv", table(NOISE), table(NOISE[:-1])),
        ("a.csv", table(NOISE), table([])),
        ("a.csv", table(NOISE), ""),
        ("a.csv", "x,y\n1,2\n", "x\n1\n"),
        ("a.csv", "x,y\n1,2\n", "x,y\n1,\n"),
        ("a.csv", "cat\ndog\n", "cow\ndog\n"),
        ("a.csv", "due,n\n2024-01-02,4\n", "due,n\n2024-02-01,4\n"),
        ("a.csv", f"n\n{2**60}\n", f"n\n{2**60 + 1}\n"),
        ("a.json", '{"seconds": 1.5, "loss": 0.5}', '{"seconds": 2.5, "loss": 0.6}'),
        ("a.json", '{"loss": 0.5}', "{}"),
        ("a.json", by_name(NOISE), by_name(CHANGED)),
        ("a.json", *(json.dumps(each.reshape(-1, 2).tolist()) for each in (NOISE, CHANGED))),
        ("a.jsonl", '{"y": "cat"}\n{"y": "dog"}\n', '{"y": "cat"}\n{"y": "cow"}\n'),
        ("a.npy", saved(np.save, NOISE), saved(np.save, CHANGED)),
        ("a.npy", saved(np.save, NOISE), saved(np.save, NOISE.reshape(2, -1))),
        ("a.npz", saved(np.savez, x=[1], y=["a"]), saved(np.savez, x=[1], y=["b"])),
        ("a.txt", "the cat sat", "the dog sat"),
        ("log_probs.txt", "-0.5\n-0.7\n", "-0.5\n-0.9\n"),
        ("a.zip", zipped({"a.csv": "1,2"}), zipped({"a.csv": "1,3"})),
    ],
    ids=ids,
)
def test_differs(compare, name, old, new):
    output = compare(name, old, new)
    assert output.verdict == "differs"
    assert name in sentence(output)


@pytest.mark.parametrize(
    ("name", "old", "new", "basis"),
    [
        ("a.pkl", pickle.dumps([1], 2), pickle.dumps([1], 4), "file_unreadable"),
        ("a.png", picture(b"", b"a"), picture(b"", b"b"), "file_unreadable"),
        ("a.svg", "<svg 1/>", "<svg 2/>", "file_unreadable"),
        ("a.json", '{"class_name": "Model"}', '{"class_name": "Functional"}', "file_unreadable"),
        ("a.json", "[" * 10**5, "{", "file_unreadable"),
        ("a.npy", saved(np.save, NOISE)[:200], saved(np.save, NOISE), "file_unreadable"),
        ("a.csv", "acc,n\n0.5,1\n", "accuracy,n\n0.5,1\n", "file_unmatched"),
        ("a.json", '{"fit_time": 0.5, "n": 4}', '{"fit_time": 0.9, "n": 4}', "file_timings"),
        ("status.txt", "done", "done", "no_substance"),
    ],
    ids=ids,
)
def test_what_cannot_be_judged_is_neither(compare, name, old, new, basis):
    output = compare(name, old, new)
    assert (output.verdict, output.basis) == ("unchecked", basis)


def test_the_largest_difference_is_named(compare):
    output = compare("out/scores.csv", table([0.5, 2.5]), table([0.6, 3.5]))
    assert (
        sentence(output) == "The file `out/scores.csv` differs: `['score'][1]` was 2.5 and is 3.5."
    )


def test_a_pickle_in_an_array_is_never_loaded(compare, tmp_path):
    class Marks:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    old, new = (saved(np.save, np.array([Marks(), n], dtype=object)) for n in (1, 2))
    assert compare("a.npy", old, new).basis == "file_unreadable"
    assert compare("a.npz", zipped({"x.npy": old}), zipped({"x.npy": new})).verdict == "unchecked"
    assert not (tmp_path / "loaded").exists()


def test_what_varies_by_itself_is_no_difference(described):
    def verdict(*texts):
        runs = [described({"a.csv": text}) for text in texts]
        (output,) = compare_files(runs[:2], runs[2:], cut=False)
        return output.verdict

    assert verdict(*(f"t,n\n0.{n},4\n" for n in range(4))) == "equal"
    assert verdict(*(f"t,n\n0.{n},{n // 2}\n" for n in range(4))) == "differs"
    assert verdict(*(table([n, n + 0.5]) for n in range(4))) == "unchecked"


def test_one_execution_cannot_show_a_difference(described):
    (output,) = compare_files([described({"a.csv": "1"})], [described({"a.csv": "2"})], cut=False)
    assert output.verdict == "unchecked"
    assert output.is_unconfirmed


@pytest.mark.parametrize(
    "names",
    [
        ("run-20310506-115901/a.csv", "run-20310506-115907/a.csv"),
        (f"a_{NOW.timestamp():.0f}.csv", f"a_{NOW.timestamp() + 9:.0f}.csv"),
        ("tf-2.15.0.csv", "tf-2.22.0.csv"),
    ],
)
@pytest.mark.parametrize(("content", "verdict"), [("1", "equal"), ("2", "differs")])
def test_a_time_or_version_in_a_name_is_passed_over(described, names, content, verdict):
    old, new = described({names[0]: "1"}), described({names[1]: content})
    assert [each.verdict for each in compare_files([old] * 2, [new] * 2, False)] == [verdict]


def test_logs_are_left_out(described):
    def logs(word):
        names = ("train.log", "events.out.tfevents.1.host", "logs/run.txt")
        return [described(dict.fromkeys(names, word) | {"a.txt": f"INFO {word}"})] * 2

    assert compare_files(logs("began"), logs("started"), cut=False) == []


def test_a_missing_file_is_a_change_unless_another_took_its_place(described):
    old = [described({"a.csv": "1"})] * 2
    assert [each.verdict for each in compare_files(old, [[], []], False)] == ["differs"]
    renamed = [described({"b.csv": "1"})] * 2
    assert {each.verdict for each in compare_files(old, renamed, False)} == {"unchecked"}


def test_a_file_that_was_half_written_has_not_changed_its_length(compare):
    assert (
        compare("a.csv", table(NOISE)[:9000], table(NOISE)[:5000], cut=True).verdict == "unchecked"
    )


def test_what_is_stored_is_bounded_and_the_rest_still_counts(described):
    files = {f"{n:03}.csv": table(NOISE[:60]) for n in range(300)}
    old, new = described(files), described(files | {"299.csv": "1"})
    assert len(Effects(files=old).model_dump_json()) < 400_000
    found = compare_files([old] * 2, [new] * 2, cut=False)
    assert [each.file for each in found if each.verdict != "equal"] == [descriptions.OTHER_FILES]


def test_a_wide_table_is_compared_to_its_last_column(compare):
    old, new = (",".join(map(str, each[:800])) + "\n" for each in (NOISE, CHANGED))
    assert compare("a.csv", old, new).verdict == "differs"
    assert compare("a.csv", old, old).verdict == "equal"


def test_files_past_the_bounds_are_not_called_equal(compare, monkeypatch):
    monkeypatch.setattr(descriptions, "MOST_LOADED_BYTES", 1000)
    packed = gzip.compress(b"1\n" * 10**5), gzip.compress(b"2\n" * 10**5)
    assert compare("a.csv.gz", *packed).basis == "file_unreadable"
    monkeypatch.setattr(descriptions, "MOST_HASHED_BYTES", 1000)
    assert compare("a.csv", table(NOISE), table(NOISE)).basis == "too_large"


@pytest.mark.parametrize(("values", "verdict"), [(ROUNDED, "equal"), (CHANGED, "differs")])
def test_a_long_output_is_compared_in_full_without_its_timings(values, verdict):
    def printed(numbers, run):
        lines = (f"step {n} loss {v:.4f} took {n % 7 + run} ms\n" for n, v in enumerate(numbers))
        return describer().long_output("".join(lines))

    old, new = [printed(NOISE, n) for n in (0, 1)], [printed(values, n) for n in (2, 3)]
    assert compare_file(old, new, cut=False).verdict == verdict


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.h5", hdf5({"keras_version": "2"}, x=NOISE), hdf5({"keras_version": "3"}, y=NOISE)),
        ("a.weights.h5", hdf5(x=NOISE), hdf5(x=CHANGED)),
        ("a.h5", hdf5(x=NOISE), hdf5(x=NOISE)[:900]),
        ("a.parquet", columns(x=NOISE), columns(x=NOISE)[:-9]),
    ],
    ids=ids,
)
def test_a_checkpoint_or_a_damaged_store_is_unchecked(compare, name, old, new):
    assert compare(name, old, new).verdict == "unchecked"
