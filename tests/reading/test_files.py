import bz2
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import rdata
from hypothesis import given, settings
from hypothesis import strategies as st

from econml_lite.errors import DataError
from econml_lite.reading.files import read_file

CLEAN = pd.DataFrame(
    {"city": ["Zürich", "Bern", "Genève"], "wage": [1250.5, np.nan, -0.25], "age": [30, 41, 52]}
)
CSV = "city,wage,age\nZürich,1250.5,30\nBern,,41\nGenève,-0.25,52\n"
SEMICOLONS = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(tmp_path / name)

    return write_and_read


AS_PEOPLE_SAVE_IT = {
    "clean": CSV,
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "padded": CSV.replace(",", " , "),
    "decimal commas": SEMICOLONS,
    "points for thousands": SEMICOLONS.replace("1250", "1.250"),
    "spaces for thousands": SEMICOLONS.replace("1250", "1\u00a0250"),
    "commas for thousands": CSV.replace("1250.5", '"1,250.50"'),
    "dollars": CSV.replace("1250.5", '"$1,250.50"').replace("-0.25", "-$0.25"),
    "percentages": CSV.replace("1250.5", "125050%").replace("-0.25", "-25 %"),
    "spaces": CSV.replace(",,", ",.,").replace(",", " "),
    "spaces before quotes": CSV.replace(",1250.5", ',  "1,250.5"'),
    "full-width letters": CSV.replace("Bern", "Ｂｅｒｎ").replace("1250.5", "１２５０．５"),
    "dashes under the header": CSV.replace("age\n", "age\n,-,---\n"),
    "true minus": CSV.replace("-", "−"),
    "Windows lines": CSV.replace("\n", "\r\n"),
    "old Mac lines": CSV.replace("\n", "\r"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "UTF-32": CSV.encode("utf-32"),
    "UTF-16": CSV.encode("utf-16"),
    "Windows-1252": SEMICOLONS.encode("cp1252"),
    "title": "Wages by city\n\n" + CSV,
    "padded title": "Wages by city,,\nSource:,a survey,\n,,\n" + CSV,
    "comments": "# one, two, three, four\n" + CSV,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "blank rows": CSV.replace("\nBern", "\n\n,,\nBern") + ",,\n",
    "footer": CSV + "\nSource: a survey\n",
    "footer with a comma": CSV + "Source: a survey, 2020\nNote: in francs\n",
    "footer as wide as the table": CSV + "\nSource: Meier, Roth and Graf, 2020\n",
    "title over semicolons": "Wages, by city\nIn francs, 2020\n\n" + SEMICOLONS,
    "repeated header": CSV.replace("Bern", "city,wage,age\nBern"),
    "trailing commas": CSV.replace("\n", ",\n").replace("age,\n", "age\n"),
    "pandas row numbers": CLEAN.to_csv(),
    **{code: CSV.replace(",,", f",{code},") for code in [".", "NA", "n/a", "#DIV/0!"]},
}


@pytest.mark.parametrize("kind", AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it_equals_the_clean_one(read, kind):
    pd.testing.assert_frame_equal(read(AS_PEOPLE_SAVE_IT[kind]), CLEAN)


def test_aligned_columns_are_split_at_spaces(read):
    text = ' city    wage  age \nZürich 1250.5  30\n  Bern      .  41\n"Genève" -0.25 52\n'
    pd.testing.assert_frame_equal(read(text, "data.dat"), CLEAN)
    with pytest.raises(DataError, match="row 3 has 2 of the 3 cells"):
        read(text.replace(" . ", "   "), "data.dat")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(read, suffix, module):
    pd.testing.assert_frame_equal(read(module.compress(CSV.encode()), f"a.CSV.{suffix}"), CLEAN)


def test_zstandard(read):
    packed = pa.compress(CSV.encode(), "zstd", asbytes=True)
    pd.testing.assert_frame_equal(read(packed, "a.csv.zst"), CLEAN)


def test_a_zip_archive_must_hold_one_file(tmp_path):
    path = tmp_path / "data.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", CSV)
        archive.writestr("__MACOSX/._a.csv", "")
    pd.testing.assert_frame_equal(read_file(path), CLEAN)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CSV)
    with pytest.raises(DataError, match=r"2 files \(a.csv, b.csv\)"):
        read_file(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1.234,1\n2.500,2\n", [1.234, 2.5]),
        ("x;y\n1.234;0,5\n950;2\n", [1234, 950]),
        ("x;y\n1.234;0.5\n950;2\n", [1.234, 950]),
        ("x;y\n1,234;0,5\n950;2\n", [1.234, 950]),
        ('x,y\n"1,234",0.5\n950,2\n', [1234, 950]),
        ('x,y\n"1,234",1\n"1,000,000",2\n', [1234, 1_000_000]),
        ('x,y\n"1,2",0.5\n3,2\n', ["1,2", "3"]),
        ("x,y\n1,1\nabout 2,2\n", ["1", "about 2"]),
        ("x,y\nNone,1\nSome,2\n", ["None", "Some"]),
        ('x\ty\n5"\t1\n6\t2\n', ['5"', "6"]),
        ("x,y\n037833100,1\n88160E101,2\n", ["037833100", "88160E101"]),
        ("x,y\n1e5,1\n25E3,2\n", [1e5, 25e3]),
        ("x,y\n01.11.12,1\n46.21.30,2\n", ["01.11.12", "46.21.30"]),
        ("x,y\nAnn,3\nBo,9\nMax,4\n", ["Ann", "Bo", "Max"]),
        ("x,y\n0x1A,1\n2,2\n", ["0x1A", "2"]),
        ("x,y\n002,1\n2,2\n", ["002", "2"]),
        ("x,y\n1.5,1\n1.50,2\n", [1.5, 1.5]),
        ('x,y\n"1.1",1\n"1.10",2\n', ["1.1", "1.10"]),
        ("x,y\nGood,7\nPoor,1\nAverage,5\n", ["Good", "Poor", "Average"]),
        ("x,y\nZu\u0308rich,1\nZürich,2\n", ["Zürich", "Zürich"]),
        ("x,y\n8471.30.01,1\n0101.21.00,2\n", ["8471.30.01", "0101.21.00"]),
        ("x,y\na,1\nNote: b,2\n", ["a", "Note: b"]),
        ("g,x\na,-\nb,1\nc,2\n", ["-", "1", "2"]),
        ("x,y\nTRUE,1\nFALSE,2\n", [True, False]),
        ("x,y\n9007199254740993,1\n1,2\n", [9007199254740993, 1]),
        ("x,y\n12345678901234567890,1\n1,2\n", ["12345678901234567890", "1"]),
    ],
)
def test_the_values_of_a_column(read, text, expected):
    assert read(text)["x"].tolist() == expected


@pytest.mark.parametrize("text", ["x,y\nmale,1\nNA,2\n", '"x","y"\n"CA",1\nNA,2\n'])
def test_na_among_text_is_missing_where_it_cannot_be_a_place(read, text):
    assert read(text)["x"].isna().tolist() == [False, True]


@pytest.mark.parametrize("labels", [["Total", "Men"] * 2, ["BP", "Total", *"abcde"]])
def test_total_can_be_a_category_or_a_firm(read, labels):
    assert read("x,y\n" + "".join(f"{label},1\n" for label in labels))["x"].tolist() == labels


@pytest.mark.parametrize("sep", ",;\t")
def test_long_quoted_text_does_not_hide_the_separator(read, sep):
    frame = CLEAN.assign(speech='Up, "down"; a|b\nand on. ' * 500 + "End")
    pd.testing.assert_frame_equal(read(frame.to_csv(sep=sep, index=False)), frame)


def test_a_name_that_starts_like_a_comment_is_kept(read):
    assert read("# of kids,age\n1,30\n2,40\n").to_dict("list") == {
        "# of kids": [1, 2],
        "age": [30, 40],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x;y\n1.234;1\n950;2\n", "'1.234' in column 'x', row 2, could have a decimal mark"),
        ('x,y\n950,1\n"1,234",2\n', "'1,234' in column 'x', row 3"),
        ('x,y\n1.234,"0,5"\n950,2\n', "'1.234' in column 'x'"),
        ("x,y\nZA,1\nNA,2\n", "'NA' in column 'x', row 3.*Namibia"),
        ("x,y\nEurope,1\nNA,2\n", "North America"),
        (CSV + "Total,1250.25,123\n", "row 5 looks like a total"),
        ("id,x\n1,5\n2,6\nTOTAL,11\n", "row 4 looks like a total"),
        ("id,x\n1,5\n2,6\n3,7\n,18\n", "row 5 looks like a total"),
        (CSV.replace("1250.5", "1,250.5"), "row 2 has '30' in column 4, which has no name"),
        (CSV.replace(",,", ","), "row 3 has 2 of the 3 cells"),
        (CSV.replace("Bern", '"Bern'), "quotation mark"),
        (SEMICOLONS.replace("Zürich", '"Zürich'), "quotation mark"),
        (CSV.replace(",age", ",wage"), "names two columns 'wage'"),
        ("1,2.5\n3,4.5\n", "row 1 holds numbers where the column names should be"),
        (CSV.replace("wage", ""), "row 2 holds numbers where the column names should be"),
        ("id,x\n1,5\nSubtotal,5\n2,6\nSubtotal,6\n", "row 3, looks like a total"),
        ("x,y\na,7\nb,1\nAverage,4\n", "row 4 looks like a total or another summary"),
        ("x,y\nkg,years\n1,2\n3,4\n", "row 2 .*looks like units"),
        (
            "x,y\n01/02/2020,1\n03/04/2020,2\n",
            "'01/02/2020' in column 'x', row 2.*day or the month",
        ),
        ("x,y\n2020-02-30,1\n2020-01-01,2\n", "'2020-02-30'.*not a possible date"),
        ("x,y\n2020/30/01,1\n2020/05/01,2\n", "'2020/30/01'.*not a possible date"),
        ("x,y\n1/31/59,1\n2/28/59,2\n", "either century"),
        ("x\n1 250\n2 300\n3 100\n", "row 2 holds numbers"),
        ("x,y\n", "rows of data"),
        ("", "rows of data"),
        (b"PK\x03\x04" + bytes(40), "not text"),
        ("x,y\n東京　,1\n".encode("cp932"), "Save it as UTF-8"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(DataError, match=f"Cannot read data.csv: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    "suffix", ["xlsx", "dta", "rda", "rds", "parquet", "feather", "csv.gz", "zip", "sav"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_in_another_format_than_its_extension_is_refused(read, suffix):
    with pytest.raises(DataError, match="extension"):
        read(CSV, f"data.{suffix}")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DataError, match=r"no file at .*absent\.csv"):
        read_file(tmp_path / "absent.csv")


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("xlsx", pd.DataFrame.to_excel),
        ("parquet", pd.DataFrame.to_parquet),
        ("parquet", lambda frame, path: frame.set_index("city").to_parquet(path)),
        ("parquet", lambda frame, path: frame.set_axis([9, 4, 7]).to_parquet(path)),
        ("feather", pd.DataFrame.to_feather),
        ("dta", lambda frame, path: frame.to_stata(path, write_index=False, version=118)),
        ("rds", lambda frame, path: rdata.write_rds(path, frame.astype({"city": object}))),
    ],
)
def test_other_formats_give_the_same_frame(tmp_path, suffix, write):
    write(CLEAN, tmp_path / f"data.{suffix}")
    pd.testing.assert_frame_equal(read_file(tmp_path / f"data.{suffix}"), CLEAN)


def test_a_workbook_with_a_cover_and_a_title(tmp_path):
    frame = CLEAN.assign(rate=[1.234, 2.345, 10], day=pd.date_range("2020-01-30", periods=3))
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"About": ["A survey"]}).to_excel(book, sheet_name="cover", index=False)
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Wages by city"
    pd.testing.assert_frame_equal(read_file(tmp_path / "a.xlsx"), frame.astype({"day": "M8[us]"}))


def test_doubtful_numbers_typed_as_text_in_a_workbook_are_refused(tmp_path):
    CLEAN.assign(income=["1.234", "950", "12.000"]).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(DataError, match=r"'1\.234' in column 'income'"):
        read_file(tmp_path / "a.xlsx")


@pytest.mark.parametrize("version", [114, 118])
def test_stata_labels_apply_only_to_fully_labelled_columns(tmp_path, version):
    codes = {"age": [30, 90, 45], "sex": [2, 1, 2], "job": [1, 2, 3], "kids": [0, 1, 2]}
    labels = {
        "age": {90: "90+"},
        "sex": {1: "male", 2: "female"},
        "job": {1: "other", 2: "other", 3: "farm"},
        "kids": {0: "none", 1: "1", 2: "2"},
    }
    pd.DataFrame(codes, dtype="int8").assign(name=["a", "", "c"]).to_stata(
        tmp_path / "a.dta", value_labels=labels, write_index=False, version=version
    )
    data = read_file(tmp_path / "a.dta")
    assert (data["age"] ** 2).tolist() == [900, 8100, 2025]
    assert data["kids"].tolist() == [0, 1, 2]
    assert data["sex"].tolist() == ["female", "male", "female"]
    assert list(data["sex"].cat.categories) == ["male", "female"]
    assert data["job"].nunique() == 3
    assert data["name"].isna().tolist() == [False, True, False]


def test_an_r_file_must_hold_one_frame(tmp_path):
    frame = CLEAN[["wage"]]
    rdata.write_rda(tmp_path / "a.RData", {"first": frame, "second": frame})
    with pytest.raises(DataError, match=r"several data frames \(first, second\)"):
        read_file(tmp_path / "a.RData")


def test_the_column_types_of_r():
    data = read_file(Path(__file__).parent / "files" / "types.rda")
    assert data.astype(object).where(data.notna(), None).to_dict("list") == {
        "rownames": ["p", "q", "r"],
        "day": [pd.Timestamp("2020-02-29"), None, pd.Timestamp("1960-01-01")],
        "n": [1, None, 3],
        "time": [pd.Timestamp("2020-01-01 12:00", tz="UTC")] * 3,
        "flag": [True, None, False],
        "text": ["NA", None, "b"],
        "group": ["z", None, "a"],
        "z": [-1, 0, 1],
        "id": [1, 2, None],
    }
    assert list(data["group"].cat.categories) == ["z", "a"]


@pytest.mark.parametrize("seed", range(25))
def test_random_frames_survive_any_dialect_to_the_last_bit(read, seed):
    random = np.random.default_rng(seed)
    n = int(random.integers(2, 150))
    labels = ["São Paulo", "a, b", 'the "A" team', "O'Neil; Co", "two\nlines", "€ zone"]
    frame = pd.DataFrame(
        {
            "x": random.normal(size=n) * 10.0 ** random.integers(-20, 20, n),
            "count": random.integers(-5, 10**6, n),
            "label": random.choice(labels, n).tolist(),
        }
    ).iloc[:, random.permutation(3)]
    sep, decimal = [",.", ";,", ";.", "\t.", "\t,"][seed % 5]
    text = frame.to_csv(index=False, sep=sep, decimal=decimal)
    encoding = random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    pd.testing.assert_frame_equal(read(text.encode(encoding)), frame, check_exact=True)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*'ab1,,;."\n\n #%', "NA", "2,5", "TRUE"]), max_size=30))
def test_any_text_gives_a_frame_or_one_of_our_own_messages(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text("".join(pieces))
    try:
        outcome = read_file(path).columns.is_unique
    except DataError as error:
        outcome = str(error).startswith("Cannot read any.txt: ")
    assert outcome


@pytest.mark.parametrize(
    "layout",
    ["%Y-%m-%d", "%Y/%m/%d", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"],
)
def test_dates_however_they_are_spelt(read, layout):
    frame = pd.DataFrame({"day": pd.to_datetime(["2020-01-02", None, "2021-12-31"]), "y": 1})
    assert read(frame.to_csv(index=False, date_format=layout))["day"].tolist() == list(frame["day"])


@pytest.mark.parametrize(
    ("row", "outcome"),
    [
        ("1.234,5;7", 1234.5),
        ("2,5;7\n\nSource: a survey", 2.5),
        ("2,5;7\nx;n", 2.5),
        ("2,5", "row 3002 has 1 of the 2 cells"),
        ("2,5;7;8", "too many"),
        ('2,5;"7\n2,5;7', "quotation mark"),
    ],
)
def test_a_row_far_below_the_top_gets_the_same_care(read, row, outcome):
    text = "x;n\n" + "0,5;1\n" * 3000 + row + "\n"
    if isinstance(outcome, str):
        with pytest.raises(DataError, match=outcome):
            read(text)
    else:
        assert read(text).to_dict("list") == {"x": [0.5] * 3000 + [outcome], "n": [1] * 3000 + [7]}


@pytest.mark.parametrize("sep", ",;\t| ")
@pytest.mark.parametrize("order", [["id", "zip", "y"], ["y", "zip", "id"]])
@pytest.mark.parametrize("zip_code", ["01013", "at 05:00", "none"])
def test_a_leading_zero_far_below_the_top_keeps_codes_apart(read, sep, order, zip_code):
    frame = pd.DataFrame({"id": ["2"] * 1100 + ["002"], "zip": zip_code, "y": 0.05})[order]
    data = read(frame.to_csv(sep=sep, index=False), "data.txt")
    pd.testing.assert_frame_equal(data[["id", "y"]], frame[["id", "y"]])


def test_a_small_count_may_equal_the_sum_of_the_rest(read):
    counts = [20, 6, 4, 3, 2, 2, 1, 1, 1]
    frame = pd.DataFrame({"state": list("abcdefghi"), "count": counts, "other": range(9)})
    pd.testing.assert_frame_equal(read(frame.to_csv(index=False)), frame)
    for totalled in frame.assign(other=counts), frame.assign(count=frame["count"] * 10):
        with pytest.raises(DataError, match="row 2 looks like a total"):
            read(totalled.to_csv(index=False))


def test_dates_may_mix_spellings_and_carry_a_zone(read):
    cells = ["2020-01-31", "31/01/2020", "31Jan2020", "2020-01-31T00:00:00+02:00"]
    days = read("day,y\n" + "".join(f"{cell},1\n" for cell in cells))["day"]
    assert days.tolist() == [pd.Timestamp("2020-01-31")] * 4


@pytest.mark.parametrize(
    "word", ["£", "Melt®", "Côte d’Ivoire", "18–24", "São Paulo", "männlich", "España"]
)
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-le"])
def test_a_first_accent_far_down_is_read(read, word, encoding):
    text = "g,y\n" + f"{'a' * 200},1\n" * 3000 + f"{word},2\n"
    assert read(text.encode(encoding))["g"].iloc[-1] == word


def test_a_file_that_changes_its_encoding_is_refused(read):
    with pytest.raises(DataError, match="throughout"):
        read(("g,y\n" + f"{'é' * 200},1\n" * 3000).encode() + "é,2\n".encode("cp1252"))


def test_a_line_break_in_a_cell_may_fall_between_two_blocks(read):
    """Arrow cuts the file every 2^20 bytes, at a line end."""
    above = "y,g\n" + f"1,{'a' * 497}\n" * 2097
    cell = "b\n2," + "c" * 500
    assert read(f'{above}3,"{cell}"\n4,d\n')["g"].tolist()[2097:] == [cell, "d"]


def test_a_last_row_that_is_the_total_is_left_out(read):
    text = "id,x,n\n1,0.5,2\n2,1.5,3\n3,2.5,4\n"
    pd.testing.assert_frame_equal(read(text + "Total,4.5,\n"), read(text))
    with pytest.raises(DataError, match="row 5 looks like a total"):
        read(text + "Total,4.5,8\n")


def test_a_repeated_header_of_years_is_no_observation(read):
    assert read("g,1990\na,1\ng,1990\nb,2\n").to_dict("list") == {"g": ["a", "b"], "1990": [1, 2]}


@pytest.mark.parametrize("dialect", [",.", ";,", "\t,", "|.", " .", " ,"])
@pytest.mark.parametrize("title", ["", "Table 1\n", "Wages, by city\nIn francs, 2020\n\n"])
def test_other_separators_within_cells_do_not_mislead(read, dialect, title):
    frame = pd.DataFrame({"full name": ["New York", "San Jose"] * 3, "tags": "a;b", "x": 0.5})
    frame["n"], frame["m"], frame["k"] = range(6), 1, 2
    text = frame.to_csv(sep=dialect[0], decimal=dialect[1], index=False)
    pd.testing.assert_frame_equal(read(title + text + "Source: a survey, 2020\n"), frame)


@pytest.mark.parametrize(
    "rows",
    [
        {"Std. Dev.": "std"},
        {"Count": "count", "Median": "median"},
        {"Min": "min", "Max": "max"},
        {"Mittelwert": "mean", "Streuung": "std"},
        {"All districts": "mean"},
    ],
)
def test_statistics_beneath_the_table_are_refused(read, rows):
    numbers = pd.DataFrame(np.random.default_rng(0).normal(600, 50, (60, 2)), columns=["x", "y"])
    text = numbers.round(2).rename("d{}".format).to_csv(index_label="g")
    assert len(read(text)) == 60
    below = numbers.round(2).agg(list(rows.values())).round(2).set_axis(list(rows))
    with pytest.raises(DataError, match=f"row 63 looks like .*{next(iter(rows))}"):
        read(text + "\n" + below.to_csv(header=False))


@pytest.mark.parametrize("units", [1, 1100])
def test_january_and_october_stay_apart(read, units):
    months = [f"2019.{month}" for month in range(1, 13) for _ in range(units)]
    assert read("t,y\n" + "".join(f"{month},0.05\n" for month in months))["t"].tolist() == months


def test_dates_that_a_spreadsheet_half_converted_are_refused(tmp_path):
    days = [pd.Timestamp("1998-04-01"), pd.Timestamp("1998-12-01"), "13/01/1998", "14/01/1998"]
    pd.DataFrame({"day": days, "y": 1}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(DataError, match=r"row 2, may have had its day and month swapped"):
        read_file(tmp_path / "a.xlsx")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("remark", ["plain", '"a, b"', '"\nlate"', '"two\nlines"'])
def test_notes_below_a_long_file_change_nothing(tmp_path, ending, remark):
    """The last lines are looked at apart from the rest, from a place that may be inside a cell."""
    for n_rows in range(1200, 1203):
        lines = ["x,remark,y", *(f"{j / 8},{remark},{j**2 % 97}" for j in range(n_rows))]
        (tmp_path / "noted.csv").write_bytes(ending.join([*lines, "", "Source: a survey"]).encode())
        found = read_file(tmp_path / "noted.csv")
        assert found.x.tolist() == [j / 8 for j in range(n_rows)]
        assert found.y.tolist() == [j**2 % 97 for j in range(n_rows)]
        assert set(found.remark) == {remark.strip('"\n')}


def test_a_short_or_long_row_near_the_end_of_a_long_file_is_named(tmp_path):
    for row, problem in ("1", "has 1 of the 2 cells"), ("1" + ",1" * 300, "has 301 cells"):
        lines = ["x,y", *(f"{j / 8},{j % 7}" for j in range(3000)), row, "1,2"]
        (tmp_path / "a.csv").write_text("\n".join(lines))
        with pytest.raises(DataError, match=f"row 3002 {problem}"):
            read_file(tmp_path / "a.csv")
