"""Reading corpora and ratings as people save them, and building the CLDR corpus."""

import csv
import io
import json
import tarfile

import numpy as np
import pytest

from benchmarks import cldr, corpus, demo_vectors
from benchmarks.paper import lexicon

ROWS = [["en", "hi"], ['"Yes," he said', "हाँ"], ["red, ripe; sweet", "लाल"], ["NA", '"नहीं"']]
COLUMNS = {"en": [row[0] for row in ROWS[1:]], "hi": [row[1] for row in ROWS[1:]]}
PLAIN = "".join("\t".join(row) + "\n" for row in ROWS)


def saved(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "file.txt"
        path.write_bytes(text.encode(encoding))
        return path

    return write


def read(path):
    table = corpus.read_table(path)
    return corpus.aligned_columns(table, corpus.languages_of(table))


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN,
        PLAIN.replace("\n", "\r\n\r\n"),
        PLAIN.replace("en\thi", " EN \tHi"),
        "My idioms\n\n" + PLAIN,
        PLAIN + "en\thi\n",
        saved(ROWS),
        saved(ROWS, ";"),
        saved(ROWS, "\t"),
        saved(ROWS, quoting=csv.QUOTE_ALL),
        saved([["My idioms", ""], ["", ""], *ROWS]),
        saved([[number or "", *row] for number, row in enumerate(ROWS)]),
        saved([[*row, ""] for row in ROWS]),
        saved(ROWS).replace("red, ripe", "red,\nripe"),
    ],
)
def test_every_way_of_saving_reads_the_same(write, text):
    assert read(write(text)) == COLUMNS


def test_an_open_quotation_does_not_swallow_the_next_row(write):
    assert read(write('en\thi\n"one\tएक\ntwo"\tदो\n'))["en"] == ['"one', 'two"']


def test_an_empty_cell_drops_its_whole_row_and_is_reported(write, caplog):
    assert read(write(PLAIN.replace("हाँ", " "))) == {k: v[1:] for k, v in COLUMNS.items()}
    assert "line 2 (hi)" in caplog.text


def test_repeats_are_reported(caplog):
    corpus.report_repeats({"en": ["a", "b", "a"], "hi": ["x", "y", "z"]})
    assert "in en" in caplog.text and "in hi" not in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "alone\n", "line 5 is misaligned"),
        (PLAIN + "a\tb\tc\n", "line 5 is misaligned"),
        (PLAIN.split("\n", 1)[1], "needs a header row"),
        (PLAIN.replace("en\thi", "en\tEN"), "exactly one column named 'en'"),
        ('en,hi\na,b\n"c,d\ne,f\n', "line 3 has broken quoting"),
        ("en\thi\n", "no rows"),
        ("", "found no table"),
    ],
)
def test_a_broken_corpus_names_the_cause(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(write(text))


def test_another_encoding_is_refused(write):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(write(PLAIN, "utf-16"))


@pytest.mark.parametrize(
    "text",
    [
        "Word\tBigram\tConc.M\nred\t0\t4.5\nidea\t0\t1.5\n",
        "Ratings\n\nWORD;concreteness\nRed;4,5\n\nIDEA;1,5\n",
    ],
)
def test_concreteness_is_the_mean_over_rated_words(write, text):
    found = lexicon.concreteness(write(text))(["A red idea!", "Red", "unknown"])
    np.testing.assert_array_equal(found, [3.0, 4.5, np.nan])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("word,rating\nred,high\n", "line 2 rates 'red'"), ("word,x\nred,1\n", "named conc.m")],
)
def test_broken_ratings_name_the_cause(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        lexicon.read_ratings(write(text))


def test_cldr_rows_are_joined_by_symbol(tmp_path):
    package, output = tmp_path / "package.tgz", tmp_path / "names.tsv"
    with tarfile.open(package, "w:gz") as archive:
        for language, symbols in zip(cldr.LANGUAGES, ("abc", "cba", "ca", "bac"), strict=True):
            entries = {symbol: {"tts": [f"{language}  {symbol}"]} for symbol in symbols}
            content = json.dumps({"annotations": {"annotations": entries}}).encode()
            member = tarfile.TarInfo(f"package/annotations/{language}/annotations.json")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    cldr.main([str(package), str(output)])
    assert read(output) == {name: [f"{name} a", f"{name} c"] for name in cldr.LANGUAGES}
    with pytest.raises(SystemExit, match="npm pack"):
        cldr.main([str(output), str(output)])


def test_quantising_keeps_directions():
    vectors = np.random.default_rng(0).normal(size=(20, 384))
    codes = demo_vectors.quantise(vectors).astype(float)
    lengths = np.linalg.norm(codes, axis=1) * np.linalg.norm(vectors, axis=1)
    assert ((codes * vectors).sum(axis=1) / lengths).min() > 0.99999
