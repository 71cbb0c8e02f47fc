"""`read` on files as people save them."""

import csv
import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlx import data
from rlx.data import json_rows
from rlx.data.text import MAX_NESTING, MAX_ROW_CHARACTERS
from rlx.errors import InputError, RunError
from tests.fake_gcs import BUCKET, FakeGcs
from tests.storage.fixtures import files_limited_to

ROWS = [
    {"question": 'Who said "Bond, James Bond"; and {why}?', "answer": "007"},
    {"question": "Zwei Zeilen:\n\n  größer 日本語 😀\u2028", "answer": "1.50"},
    {"question": "Not a number?", "answer": "NA"},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
JSON = json.dumps(ROWS, indent=2, ensure_ascii=False)


def table(rows=ROWS, **style):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), lineterminator="\n", **style)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


CSV = table()


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write


def parquet(rows=ROWS):
    out = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), out, row_group_size=2)
    return out.getvalue()


SAVED = {
    "plain": lambda text: text,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "blank lines": lambda text: f"\n \n{text}\n\n  \n",
    "no last line end": str.rstrip,
    "names": lambda text: text.replace("question", "Question ").replace("answer", "ANSWER"),
}
FILES = {
    "a.jsonl": JSONL,
    "a.json": JSON,
    "lines.json": JSONL,
    "list.jsonl": JSON,
    "indented.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "json.txt": JSONL,
    "a.csv": CSV,
    "quoted.CSV": table(quoting=csv.QUOTE_ALL),
    "semicolons.csv": table(delimiter=";"),
    "a.tsv": table(delimiter="\t"),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_reads_like_a_clean_file(save, way):
    for name, text in FILES.items():
        assert list(data.read(save(name, SAVED[way](text)))) == ROWS, name


@pytest.mark.parametrize(
    "title",
    [
        "Quiz\n",
        "Quiz,\n,\n",
        "Question\n",
        "Quiz, March\n",
        "Question, answer key\n",
        "a,b\nc,d\n\n",
    ],
)
def test_a_title_above_the_header_is_skipped_and_reported(save, caplog, title):
    rows = data.read(save("a.csv", title + CSV))
    assert list(rows) == ROWS
    assert data.locate(rows, 0) == f"a.csv, line {title.count(chr(10)) + 2}"
    assert "a.csv, line 1: skipped" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "sep=|\nx|y\n1,5|2\n", [{"x": "1,5", "y": "2"}]),
        ("a.csv", "Title\nx;y\n1,5;2,5\n3;4\n", [{"x": "1,5", "y": "2,5"}, {"x": "3", "y": "4"}]),
        ("a.csv", 'x, y\n1, "2, 3"\n', [{"x": "1", "y": "2, 3"}]),
        ("a.csv", "x,y\n1,  return 2\n", [{"x": "1", "y": "  return 2"}]),
        ("a.csv", "x,y,,\n1,2,,\n,,,\n", [{"x": "1", "y": "2"}]),
        ("a.csv", ",x,y\n0,1,2\n", [{"column_1": "0", "x": "1", "y": "2"}]),
        ("a.csv", "x,y\n1,2\n\ufeffx,y\n3,4\n", [{"x": "1", "y": "2"}, {"x": "3", "y": "4"}]),
        ("a.csv", "text,act\nWhy?,question\n", [{"text": "Why?", "act": "question"}]),
        ("a.csv", "prompt\nfirst\nsecond\n", [{"prompt": "first"}, {"prompt": "second"}]),
        ("a.tsv", "prompt\na, b\nc, d\n", [{"prompt": "a, b"}, {"prompt": "c, d"}]),
        ("a.jsonl", '{"X": 1, "x": 2, "Y": NaN}', [{"X": 1, "x": 2, "y": None}]),
        ("a.jsonl", '{"x": 1}\n\ufeff{"x": 2}', [{"x": 1}, {"x": 2}]),
        ("a.jsonl", '{"prompt": "p", "data": [{}]}', [{"prompt": "p", "data": [{}]}]),
    ],
)
def test_untidy_files(save, name, text, expected):
    assert list(data.read(save(name, text))) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"x": 1}\n\n{"x": 007}\n', "a.jsonl, line 3: invalid JSON"),
        ("a.jsonl", '{"x": 1\n{"x": 2}\n', "line 2: invalid JSON in the row that starts on line 1"),
        ("a.jsonl", '{"x": 1}\n{"x": "cut', "a.jsonl, line 2: invalid JSON: Unterminated string"),
        ("a.jsonl", '{"x": 1}\n"text"\n', "line 2: a row should be a JSON object"),
        ("a.jsonl", '{"x": 1, "x": 2}', "line 1: the key 'x' occurs twice"),
        ("a.jsonl", '{"x": "\\ud83d\\ude00"}\n{"x": "\\ud83d"}', "line 2: .* half of a character"),
        ("a.json", '[\n{"x": 1},\n{"x": 2}', "line 3: the file ends before its list is closed"),
        ("a.json", '[\n{"x": 1}\n{"x": 2}]', "line 3: a comma is missing"),
        ("a.json", '[{"x":1},{"x":2},{"x":?},{"x":4}]', "line 1, row 3: invalid JSON"),
        ("a.json", '{"x": {"0": 1, "1": 2}, "y": {"0": 3, "1": 4}}', "holds whole columns"),
        ("a.json", '{"x": ["a", "b"], "y": [1, 2]}', "line 1: the file holds whole columns"),
        ("a.parquet", parquet([{"x": pa.scalar(2**62, pa.timestamp("us"))}]), "out of range"),
        ("a.json", "[]", "a.json has no rows"),
        ("a.csv", "", "a.csv has no rows"),
        ("a.csv", "x,y\n", "a.csv has no rows"),
        ("a.csv", 'x,y\n"1\n1",2\n3,4,5\n', "line 4: the header names 2 columns, but .* has 3"),
        ("a.csv", "question,answer\na,b,c,d\ne,f,g,h\n", "line 2: the header names 2 columns"),
        ("a.csv", "x,y\n1,2\n3\n", "line 3: the header names 2 columns, but this row has 1"),
        ("a.csv", 'x,y\n1,2\n"3,4\n5,6\n', "line 3: a quote opens a cell"),
        ("a.csv", 'x,y\n"1,2\n3,"4"\n', "line 2: a quote opens a cell"),
        ("a.csv", "x,x\n1,2\n", "line 1: the header has 2 columns called 'x'"),
        ("a.csv", "x,y\n1,2\né,3\n".encode("cp1252"), "line 3: this is not UTF-8.*cp1252"),
        ("a.jsonl", '{"x": 1}\n{"x": "é"}'.encode("cp1252"), "line 2: this is not UTF-8"),
        ("a.csv", "x,y\n1,2\n3,\0\n", "line 3: a NUL byte"),
        ("a.csv", b"PK\x03\x04...", "a.csv is a workbook"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)[:-9], "damaged gzip"),
        ("a.parquet", parquet()[:-9], "a.parquet cannot be read as Parquet"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_refused_with_line_and_cause(save, name, content, message):
    with pytest.raises(InputError, match=message):
        data.read(save(name, content))


def test_a_legacy_encoding_can_be_named(save):
    path = save("a.csv", "x,y\n5 €,é\n".encode("cp1252"))
    assert list(data.read(path, encoding="cp1252")) == [{"x": "5 €", "y": "é"}]
    with pytest.raises(InputError, match="no text encoding called 'klingon'"):
        data.read(path, encoding="klingon")


def test_the_limit_on_nesting(save):
    def nested(levels):
        return save("a.jsonl", '{"x": 1}\n{"x": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}")

    assert len(data.read(nested(MAX_NESTING))) == 2
    for levels in (MAX_NESTING + 1, 1_000_000):
        with pytest.raises(InputError, match=r"line 2: .* deeper than the limit of 64"):
            data.read(nested(levels))


@pytest.mark.parametrize(
    ("name", "start", "filler", "end"),
    [
        ("a.jsonl", '\n{"x": "', "a", '"}'),
        ("a.json", '[\n{"x": "', "a", ""),
        ("a.csv", "x,y\n1,", "a", ""),
        ("a.csv", 'x,y\n1,"', "a" * 1023 + "\n", '"'),
    ],
    ids=["closed", "endless", "one line", "many lines"],
)
def test_the_limit_on_a_rows_size(save, name, start, filler, end):
    with pytest.raises(InputError, match="line 2: the row is over the limit of 16,777,216"):
        data.read(save(name, start + filler * (MAX_ROW_CHARACTERS // len(filler) + 1) + end))


def test_a_long_cell_below_the_limit_is_read(save):
    assert len(data.read(save("a.csv", "x,y\n1," + "a" * 10**6))[0]["y"]) == 10**6


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.fixed_dictionaries({"x": VALUES}), min_size=1, max_size=4), st.integers(1, 9))
def test_json_is_read_as_written_wherever_the_window_ends(tmp_path_factory, rows, window):
    path = tmp_path_factory.getbasetemp() / "property.json"
    lines = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_CHUNK", window)
        for text in (json.dumps(rows), json.dumps(rows, indent=1), lines):
            path.write_text(text, encoding="utf-8")
            found = data.read(path)
            assert list(found) == rows
    assert data.locate(found, len(rows) - 1) == f"{path}, line {len(rows)}"


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_csv_is_read_as_written(tmp_path_factory, cells, delimiter):
    rows = [{"question": a, "answer": b + "."} for a, b in cells]
    path = tmp_path_factory.getbasetemp() / "property.csv"
    path.write_text(table(rows, delimiter=delimiter), encoding="utf-8")
    assert list(data.read(path)) == rows


def test_parquet_keeps_nested_values(save):
    rows = [{"Tests": ["a", str(n)], "meta": {"n": n}} for n in range(600)]
    found = data.read(save("a.parquet", parquet(rows)))
    assert list(found) == [{"tests": row["Tests"], "meta": row["meta"]} for row in rows]
    assert data.locate(found, 599) == "a.parquet, row 600"


def test_a_glob_joins_files_of_any_format_in_order_of_name(save):
    save("d/b.parquet", parquet(ROWS[1:]))
    save("d/a.csv", table(ROWS[:1]))
    save("d/._a.csv", b"\0\5")
    rows = data.read("d/*")
    assert list(rows) == ROWS
    assert [data.locate(rows, n) for n in (0, -1)] == ["d/a.csv, line 2", "d/b.parquet, row 2"]
    assert list(data.read(save("me@home [1].csv", CSV))) == ROWS


def test_a_folder_has_its_splits_in_its_file_names(save):
    save("d/data/train-00000-of-00002.parquet", parquet(ROWS[:1]))
    save("d/data/train-00001-of-00002.parquet", parquet(ROWS[1:2]))
    save("d/test.csv", table(ROWS[2:]))
    save("d/README.md", "About")
    assert list(data.read("d")) == ROWS[:2]
    assert list(data.read("d@test")) == list(data.read("d/", split="test")) == ROWS[2:]
    save("d/test.jsonl", JSONL)
    with pytest.raises(InputError, match=r"may not belong together: test\.csv, test\.jsonl"):
        data.read("d@test")


@pytest.mark.parametrize(
    ("location", "split", "message"),
    [
        ("d/trian.csv", None, "no file d/trian.csv. Did you mean 'train.csv'"),
        ("e/train.csv", None, "Its folder, e, does not exist"),
        ("d/*.json", None, "No file matches"),
        ("d@trian", None, "no split 'trian'. Did you mean 'train'"),
        ("d@train", "test", "names the split 'train', but `split` is 'test'"),
        ("d/train.csv", "test", "so it has no split 'test'"),
        ("s3://bucket/a.csv", None, "give a local path or gs://"),
        ("", None, "no path"),
    ],
)
def test_a_wrong_location_is_refused(save, location, split, message):
    save("d/train.csv", CSV)
    with pytest.raises(InputError, match=message):
        data.read(location, split)


READ_EACH = """
import json, sys
from rlx import data, errors
for location in sys.argv[1:]:
    try:
        rows = data.read(location)
        print(json.dumps([list(rows), data.locate(rows, -1)]))
    except errors.InputError as error:
        print(json.dumps(str(error)))
"""


class PartlyPrivateGcs(FakeGcs):
    def answer(self, method, url, headers, body):
        if "private" in url:
            return 403, {}, b'{"error": {"code": 403, "message": "No access"}}'
        return super().answer(method, url, headers, body)


@pytest.mark.slow
def test_files_globs_and_folders_in_a_bucket():
    folder = f"gs://{BUCKET}/d"
    locations = [folder + end for end in ("/test.csv", "", "@dev", "/*", "/tset.csv", "/private")]
    with PartlyPrivateGcs() as gcs:
        gcs.put("d/train.parquet", parquet())
        gcs.put("d/test.csv", CSV.encode("utf-16"))
        gcs.put("d/dev.jsonl.gz", gzip.compress(JSONL.encode()))
        output = subprocess.check_output(
            [sys.executable, "-c", READ_EACH, *locations], env={**os.environ, **gcs.environment}
        )
    *found, missing, private = map(json.loads, output.splitlines())
    assert found == [
        [ROWS, f"{folder}/test.csv, line 6"],
        [ROWS, f"{folder}/train.parquet, row 3"],
        [ROWS, f"{folder}/dev.jsonl.gz, line 3"],
        [ROWS * 3, f"{folder}/train.parquet, row 3"],
    ]
    assert "Did you mean 'test.csv'" in missing
    assert "cannot be read" in private and "No access" in private


def test_a_full_scratch_disk_is_not_blamed_on_the_file(save):
    path = save("a.jsonl", JSONL * 100)
    with files_limited_to(1000), pytest.raises(RunError, match="Set TMPDIR"):
        data.read(path)


def test_a_pipe_can_be_read():
    out, into = os.pipe()
    os.write(into, JSONL.encode())
    os.close(into)
    assert list(data.read(f"/dev/fd/{out}")) == ROWS
    os.close(out)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv"])
def test_a_large_file_is_not_held_in_memory(save, name):
    rows = [{"question": f"{n:>4000}", "answer": "1"} for n in range(5000)]
    writers = {"a.jsonl": lambda r: "\n".join(map(json.dumps, r)), "a.json": json.dumps}
    save(name, writers.get(name, table)(rows))
    tracemalloc.start()
    found = data.read(name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[4321] == rows[4321]
    assert peak < os.path.getsize(name) / 4


def test_rows_outlive_their_file_and_serve_many_threads(save):
    rows = [{"n": n} for n in range(500)]
    found = data.read(save("a.json", json.dumps(rows)))
    save("a.json", "[]")
    found[0]["n"] = "changed"
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(found.__getitem__, range(500))) == rows


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"jax", "pyarrow", "datasets", "tensorflow_datasets", "transformers"}
    code = f"import sys, rlx.data; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.slow
def test_public_files_read_as_the_standard_library_reads_them(public_data):
    paths = [path for glob in ("*.json*", "*.csv") for path in public_data.rglob(glob)]
    paths = [path for path in paths if path.name != "categories.json"]  # A list of words.
    assert paths
    for path in paths:
        with path.open(encoding="utf-8") as file:
            if path.suffix == ".csv":
                expected = list(csv.DictReader(file))
            elif (text := file.read()).startswith("["):
                expected = json.loads(text)
            else:
                expected = [json.loads(line) for line in text.split("\n") if line]
        lowered = [{name.lower(): value for name, value in row.items()} for row in expected]
        assert list(data.read(path)) == lowered, path
