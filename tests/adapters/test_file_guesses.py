"""Whatever the file reader guesses is a warning, and an option is obeyed."""

import datetime as dt
import json
from decimal import Decimal

import pytest

from puppi import PuppiError
from support.projects import mentions
from support.saved_files import parquet, schema


def column(rows, name="v"):
    return [row[name] for row in rows]


def lines(*values, delimiter=";"):
    return f"k{delimiter}v\n" + "".join(f"r{number}{delimiter}{value}\n" for number, value in enumerate(values))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Köln", "Besançon", "São Paulo"]),
        ("cp1250", ["Łódź", "Kraków", "Gdańsk", "Świętochłowice", "Białystok", "Częstochowa", "Bielsko-Biała"]),
        ("cp1251", ["Москва", "Новосибирск", "Екатеринбург"]),
        ("cp932", ["東京都の店", "大阪府のお客さま", "ありがとうございます"]),
    ],
)
def test_text_that_is_not_unicode_is_read_with_a_warning(read, caplog, encoding, words):
    content = lines(*words).encode(encoding)
    assert column(read("a.csv", content)) == words
    assert mentions(caplog.text, "a.csv", encoding, words[0], "`encoding`")
    assert (column(read("a.csv", content, encoding=encoding)), caplog.text) == (words, "")


def test_the_first_accent_may_come_late(read, caplog):
    assert read("a.csv", lines(*["plain"] * 20_000, "Köln").encode("cp1252"))[-1]["v"] == "Köln"
    assert "cp1252" in caplog.text
    assert (read("a.csv", lines(*["plain"] * 20_000, "Köln"))[-1]["v"], caplog.text) == ("Köln", "")


def test_bytes_of_another_encoding_are_refused(read):
    with pytest.raises(PuppiError, match="row 3: It is not utf-8 text"):
        read("a.csv", lines("a", "Köln").encode("cp1252"), encoding="utf-8")
    with pytest.raises(PuppiError, match="`encoding`"):
        read("a.csv", lines("Köln").encode() + "r1;Köln\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("text", "date_format", "expected"),
    [
        ("01.02.2026", "mdy", dt.date(2026, 1, 2)),
        ("01/02/03", "ymd", dt.date(2001, 2, 3)),
        ("01/02/03", "dmy", dt.date(2003, 2, 1)),
        ("2026-02-01", "%Y-%d-%m", dt.date(2026, 1, 2)),
        ("46023", {"V": "excel"}, dt.date(2026, 1, 1)),
    ],
)
@pytest.mark.parametrize("declared", [None, schema(v="date")], ids=["inferred", "declared"])
def test_a_date_format_is_obeyed(read, text, date_format, expected, declared):
    assert column(read("a.csv", lines(text), declared, date_format=date_format)) == [expected]


def test_a_date_that_breaks_the_format_is_never_read_another_way(read, caplog):
    assert column(read("a.csv", lines("13/02/2026"), date_format="mdy")) == ["13/02/2026"]
    assert "does not fit `date_format`" in caplog.text
    with pytest.raises(PuppiError, match="row 2: Column 'v' is declared date"):
        read("a.csv", lines("13/02/2026"), schema(v="date"), date_format="mdy")


def test_a_format_with_no_meaning_is_a_warning_until_a_value_needs_it(read, caplog):
    assert column(read("a.csv", lines("2026-01-02"), date_format="MM/dd/yyyy")) == [dt.date(2026, 1, 2)]
    assert mentions(caplog.text, "MM/dd/yyyy", '"%m/%d/%Y"')
    with pytest.raises(PuppiError, match=r'row 2.*"%m/%d/%Y"'):
        read("a.csv", lines("01/02/2026"), date_format="MM/dd/yyyy")
    with pytest.raises(PuppiError, match="`date_format` cannot be"):
        read("a.csv", lines("2026-01-02"), date_format={1: "dmy"})


def test_an_option_that_has_no_effect_is_a_warning(read, caplog):
    read("a.parquet", parquet([{"day": 1}]), sheet="A", decimal=",", date_format={"dya": "dmy"})
    assert mentions(caplog.text, "`sheet` had no effect", "`decimal` had no effect", "names 'dya'")


@pytest.mark.parametrize(
    ("text", "expected", "words"),
    [
        ("20-11-45", dt.date(2045, 11, 20), "1969 to 2068"),
        ("01.02.2026", dt.date(2026, 2, 1), "day first"),
        ("1.234", 1.234, "decimal point"),
    ],
)
def test_a_guess_is_a_warning(read, caplog, text, expected, words):
    assert column(read("a.csv", lines(text, delimiter=","))) == [expected]
    assert mentions(caplog.text, "a.csv, row 2", text, words)
    assert (column(read("a.csv", lines(text), schema(v="string"))), caplog.text) == ([text], "")


def test_what_the_values_prove_is_no_warning(read, caplog):
    read("a.csv", "day,n,at\n13/02/2026,1.5,2026-01-02 03:04\n01/02/2026,1.234,2026-01-02 03:04\n")
    assert caplog.text == ""


@pytest.mark.parametrize("order", [1, -1])
def test_one_file_settles_a_column_for_the_others(read_all, caplog, order):
    texts = ["k\tn\tday\na\t1.234\t01/02/2026\n", "k\tn\tday\nb\t1,5\t02/13/2026\n"][::order]
    found = read_all({"1.tsv": texts[0], "2.tsv": texts[1]})[::order]
    assert (column(found, "n"), found[0]["day"]) == ([1234, 1.5], dt.date(2026, 1, 2))
    assert mentions(caplog.text, "'1.234' in column 'n' was read with a decimal comma", "month first")


def test_files_that_disagree_are_a_warning(read_all, caplog):
    assert column(read_all({"1.csv": lines("1.5"), "2.csv": lines("2,5")})) == [1.5, 2.5]
    assert mentions(caplog.text, "2.csv", "the other way in an earlier file")


def test_a_drop_folder_keeps_its_notation_for_later_runs(project):
    project.connect("drop", "filesystem", {"root": "drop"})
    project.declare('import puppi_adapter_filesystem as f\nf.files("s/a", "*", connection="drop")')
    project.write("drop/1.csv", "n\tday\n1,5\t02/13/2026\n")
    project.run()
    project.write("drop/2.csv", "n\tday\n1.234\t01/02/2026\n")
    project.run()
    assert project.tuples("s/a") == [(1.5, "2026-02-13", "1.csv"), (1234.0, "2026-01-02", "2.csv")]
    assert "decimal comma" in str(project.json("logs"))


@pytest.mark.parametrize("content", ["Ann,12\nBob,13\n", "Ann,ann@example.com\nBob,x\n", "Ann,open\nBob,open\n"])
def test_a_header_that_looks_like_data_is_a_warning(read, caplog, content):
    assert len(read("a.csv", content)) == 1
    assert mentions(caplog.text, "row 1", "header=False")
    assert (len(read("a.csv", content, header=1)), caplog.text) == (1, "")
    assert (column(read("a.csv", content, header=False), "column_1"), caplog.text) == (["Ann", "Bob"], "")


def test_a_json_number_is_never_read_as_grouped_text(read):
    content = json.dumps([{"v": 1.234}, {"v": "1.234,5"}])
    assert column(read("a.json", content, schema(v="decimal"), decimal=",")) == [Decimal("1.234"), Decimal("1234.5")]


def test_partition_folders(read_all, caplog):
    files = {
        "day=2026-01-02/city=S%C3%A3o%20Paulo/part.parquet": parquet([{"n": 1}]),
        "day=2026-01-03/city=__HIVE_DEFAULT_PARTITION__/part.csv": "n,day\n2,2026-01-04\n",
        "_SUCCESS": "",
    }
    assert read_all(files, hive=True) == [
        {"n": 1, "day": dt.date(2026, 1, 2), "city": "São Paulo"},
        {"n": 2, "day": dt.date(2026, 1, 4), "city": None},
    ]
    assert caplog.text == ""
    assert "city" not in read_all(files)[0]
    assert (caplog.text.count("hive=True"), "day, city" in caplog.text) == (1, True)
    assert ("city" in read_all(files, hive=False)[0], caplog.text) == (False, "")


def test_without_quotes_each_line_is_a_row(read):
    text = 'k\tv\n"a\t""\nb"\t"c"\n'
    rows = [{"k": '"a', "v": '""'}, {"k": 'b"', "v": '"c"'}]
    assert read("a.tsv", text, quotes=False) == rows
    assert read("a.tsv", f'{text}"d\n', quotes=False, ragged="pad") == [*rows, {"k": '"d', "v": None}]


def test_two_spellings_of_a_number_are_a_warning(read, caplog):
    assert column(read("a.csv", lines("1.1", "1.2", "1.10"))) == [1.1, 1.2, 1.1]
    assert mentions(caplog.text, "row 4", "'1.10'", "string")
    assert (column(read("a.csv", lines("1.10", "1.25", "2.00", "2"))), caplog.text) == ([1.1, 1.25, 2, 2], "")


def test_a_file_with_other_columns_altogether_is_a_warning(read_all, caplog):
    assert len(read_all({"a.csv": "k,v\n1,2\n", "b.csv": "K,w\n1,2\n", "c.txt": "Notes\nSee above\n"})) == 3
    assert mentions(caplog.text, "c.txt", "narrow the glob") and "b.csv" not in caplog.text


def test_a_time_that_the_clocks_repeat_is_named(read):
    with pytest.raises(PuppiError, match=r"row 3: .* Europe/Berlin show twice or never"):
        read("a.csv", lines("2026-10-25 01:30", "2026-10-25 02:30"), schema(v="timestamptz"), timezone="Europe/Berlin")


def test_a_column_that_falls_back_to_text_says_where(read_all, caplog):
    assert column(read_all({"a.csv": lines("80331"), "b.csv": lines("01234")})) == ["80331", "01234"]
    assert mentions(caplog.text, "b.csv", "'v' is string here, and integer in earlier files")
    assert column(read_all({"a.csv": lines("2026-01-01", "2026-01-02 10:00")})) == ["2026-01-01", "2026-01-02 10:00"]
    assert mentions(caplog.text, "row 3", "kept as text", "has a time")


def test_two_spellings_in_two_files_are_a_warning(read_all, caplog):
    assert column(read_all({"a.csv": lines("1.10"), "b.csv": lines("1.1")})) == [1.1, 1.1]
    assert mentions(caplog.text, "b.csv", "'1.10'", "string")


def test_two_spellings_of_a_negative_number_are_a_warning(read_all, caplog):
    for files in ({"a.csv": lines("-1.10", "-1.1")}, {"a.csv": lines("-1.10"), "b.csv": lines("-1.1")}):
        assert column(read_all(files)) == [-1.1, -1.1]
        assert mentions(caplog.text, "'-1.10'", "string")


def test_a_preamble_as_wide_as_the_table_is_a_warning(read, caplog):
    text = "Konto;DE123\nZeitraum;Januar\n\nDatum;Betrag\n31.01.2026;1,50\n"
    assert len(read("a.csv", text)) == 3
    assert mentions(caplog.text, "row 1", "header=4")
    assert (read("a.csv", text, header=4), caplog.text) == ([{"datum": dt.date(2026, 1, 31), "betrag": 1.5}], "")


def test_a_header_that_comes_again_in_another_order_is_refused(read):
    for again in ("id,gross,net", "gross,id,net"):
        with pytest.raises(PuppiError, match="row 3: It repeats the header in another order"):
            read("a.csv", f"id,net,gross\n1,10,12\n{again}\n2,24,20\n")


def test_a_typo_in_one_of_two_numbers_is_named(read, caplog):
    assert column(read("a.csv", lines("1,50", "2,5O"))) == ["1,50", "2,5O"]
    assert mentions(caplog.text, "row 3", "'2,5O'")
