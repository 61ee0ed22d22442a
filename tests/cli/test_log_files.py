"""A log as people save it gives the clean file's result, or a message that names the cause."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesbandits.cli.logs import file as log_file
from bayesbandits.cli.logs.columns import LogFile
from bayesbandits.cli.logs.tables import read_plain
from bayesbandits.data.cells import read_numbers

CLEAN = "arm,outcome\n007,1\nNA,\nGröße,1200.5\n=1+1,0\n"
ARMS, OUTCOMES = ["007", "NA", "Größe", "=1+1"], [1, np.nan, 1200.5, 0]


def read(path, content=None, named=None, **options):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_plain(LogFile(path, named or {}, **options))


def assert_clean(table):
    assert table["arm"].tolist() == ARMS
    np.testing.assert_array_equal(table["outcome"], OUTCOMES)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1200.5", "1.200,5"),
        CLEAN.replace(",", ";").replace("1200.5", "1\u202f200,5"),
        CLEAN.replace("1200.5", '"1,200.5"'),
        CLEAN.replace("1200.5", '"1200,5"'),
        CLEAN.replace("1200.5", "1.2005E+03"),
        CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",false\n").replace("NA,", "NA,NA"),
        CLEAN.replace("arm,outcome", " Variant , OUTCOME "),
        CLEAN.replace("ö", "o\u0308").replace(",", " , "),
        CLEAN.replace("\n", ",\n") + ",,\n,,\n",
        CLEAN.replace("\n", "\n\n   \n"),
        'Clicks\n"Week 3,\nfinal",a,b,c,d\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        ',note,outcome,arm\n0,"a\nb",1,007\n1,,,NA\n2,5" wide,1200.5,Größe\n3,,0,=1+1',
    ],
)
def test_saved_forms_give_the_clean_result(tmp_path, text):
    assert_clean(read(tmp_path / "log.CSV", text))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (
            "Title\n\narm;outcome\nA;12\n\nB;1.234\n",
            "row 6, column 'outcome': '1.234' is ambiguous",
        ),
        ('arm,outcome\nA,"1,234"\n', "point for 1234, or --decimal comma for 1.234"),
        ("arm;outcome\nA;1.5\nB;2,5\n", "row 3.*another decimal mark than '1.5'"),
        ("arm,outcome\nA,1\nB,2,5\n", "row 3 has more cells"),
        ("arm,outcome,\nA,1,\nB,2,5,\n", "row 3 has more cells"),
        ("Title\narm,outcome\nA,1\nB,1,234,567\n", "row 4 has more cells"),
        ('arm,outcome\nA,1\n"B,0\nA,1\n', "quotation mark in row 3"),
        ('arm,outcome\n"A,1\n"B,0\n', "row 2.*line break"),
        ("arm,outcome\nA,#DIV/0!\n", "row 2, column 'outcome': '#DIV/0!' is not a number"),
        ("arm,outcome\nA,1e999\n", "not a number"),
        ("arm,outcome\nA,1\n,0\n", "row 3, column 'arm': the cell is empty"),
        ("arm,outcome\nA,1\nGrand Total,1\nB,0\n", "row 3.*looks like a total"),
        ("arm,clicks,trials\nA,1,9\nB,2,8\nAlles,3,17\n", "row 4.*sums of the rows above"),
        ("arm,outcome\nA,1\nDraft\n", "row 3.*looks like a note"),
        ("arm,clicks,trials\nA,1,\n", "row 2, column 'trials'.*whole number"),
        ("arm,clicks,conversions\nA,1,0\n", "Choose one with --outcome"),
        ("arm,outcome,outcome\nA,1,0\n", "Keep one"),
        ("ad;sales\nA;1\n", "its columns are 'ad', 'sales'.*--arm"),
        ("arm,outcome\n", "no rows"),
        ("\n\n", "it is empty"),
        (CLEAN.encode("cp1252"), "not utf-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), "not utf-8 text.*--encoding"),
        ("arm,outcome\nA,1\x000\n", "line 2 has a NUL"),
        ("arm,outcome\n" + "".join(f"{i},0\n" for i in range(1001)), "1,001 different labels"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_doubt_gets_a_message(tmp_path, content, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path / "log.csv", content)


def test_options_settle_the_doubt(tmp_path):
    path = tmp_path / "log.txt"
    for encoding in ("cp1252", "utf-16"):
        assert_clean(read(path, CLEAN.encode(encoding), encoding=encoding))
    for mark, value in {".": 1.234, ",": 1234}.items():
        assert read(path, "arm;outcome\nA;1.234\n", decimal=mark)["outcome"].item() == value
    assert read(path, "arm,outcome\nA,1.234\nA,0.125\n")["outcome"].tolist() == [1.234, 0.125]
    named = {"arm": "ad name", "outcome": "sold"}
    assert_clean(read(path, CLEAN.replace("arm,outcome", "Ad_Name,Sold"), named))


@given(st.lists(st.decimals(-(10**7), 10**7, places=3), min_size=1), st.booleans(), st.booleans())
def test_a_number_is_read_rightly_or_refused_as_ambiguous(values, comma, grouped):
    texts = [format(value.normalize(), ",f" if grouped else "f") for value in values]
    column = pd.Series(texts).str.translate(str.maketrans(".,", ",.") if comma else {})
    assert read_numbers(column, "," if comma else ".").tolist() == list(map(float, values))
    try:
        result = read_numbers(column).tolist()
    except ValueError as error:
        result = "ambiguous" in str(error)
    assert result in (True, list(map(float, values)))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    book.save(path)
    return path


def test_workbooks(tmp_path):
    rows = [["Week 3"], [], ["Arm", "Outcome"], *zip(ARMS, [True, None, "1200,5", 0], strict=True)]
    path = tmp_path / "log.xlsx"
    assert_clean(read(workbook(path, Notes=[["Read me"]], Log=rows)))
    workbook(path, May=rows, June=[["arm", "outcome"], [7, 1.234]])
    with pytest.raises(ValueError, match=r"'May', 'June'.*--sheet"):
        read(path)
    assert read(path, sheet="June").to_numpy().tolist() == [["7", 1.234]]
    with pytest.raises(ValueError, match="row 8, column 'Outcome': '#ERROR'"):
        read(workbook(path, Log=[*rows, ["007", "#DIV/0!"]]))


def test_parquet(tmp_path):
    table, path = pd.DataFrame({"Arm": pd.Categorical(ARMS)}), tmp_path / "log.parquet"
    decimals = [None if value != value else Decimal(value) for value in OUTCOMES]
    for outcomes in (OUTCOMES, decimals, pd.array(OUTCOMES, "Float64")):
        table.assign(reward=outcomes).set_index("Arm").to_parquet(path)
        assert_clean(read(path))


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet"])
def test_a_damaged_file_is_named(tmp_path, name):
    with pytest.raises(ValueError, match="damaged"):
        read(tmp_path / name, CLEAN)


@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_limits(tmp_path, monkeypatch, kind):
    table, path = pd.DataFrame({"arm": ["A"] * 50, "outcome": 1}), tmp_path / f"log.{kind}"
    getattr(table, f"to_{kind}".replace("xlsx", "excel"))(path, index=False)
    monkeypatch.setattr(log_file, "MOST_ROWS", 50)
    assert len(read(path)) == 50
    monkeypatch.setattr(log_file, "MOST_ROWS", 49)
    with pytest.raises(ValueError, match="more than 49 rows"):
        read(path)
    monkeypatch.setattr(log_file, "MOST_BYTES", path.stat().st_size - (kind != "xlsx"))
    with pytest.raises(ValueError, match="bytes when unpacked" if kind == "xlsx" else "bytes"):
        read(path)
