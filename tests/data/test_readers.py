import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uqjobs.data.tabular import sheet
from uqjobs.errors import InputError


def csv(frame, **options):
    return frame.to_csv(**{"index": False, **options})


def grouped(frame, marks):
    swap = str.maketrans(",.", marks)
    numbers = frame.select_dtypes("number").map(lambda value: f"{value:,}".translate(swap))
    return frame.assign(**numbers)


TEXTS = {
    "semicolons and decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "semicolons": lambda f: csv(f, sep=";"),
    "tabs and decimal commas": lambda f: csv(f, sep="\t", decimal=","),
    "bars": lambda f: csv(f, sep="|"),
    "runs of spaces": lambda f: "  " + csv(f, sep=" ").replace(" ", "   ").replace("\n", " \n "),
    "spaces and decimal commas": lambda f: csv(f, sep=" ", decimal=","),
    "spaces around commas": lambda f: csv(f).replace(",", " , "),
    "all quoted": lambda f: csv(f, quoting=1),
    "byte-order mark and CRLF": lambda f: "\ufeff" + csv(f, lineterminator="\r\n"),
    "empty rows": lambda f: "\n" + csv(f).replace("\n", "\n\n,,,,,\n  \n", 9) + "\n\n",
    "title": lambda f: "Plant power data\nTarget:,power\n\n" + csv(f),
    "padded title": lambda f: "power, 2024;;;;;\n;;;;;\n" + csv(f, sep=";", decimal=","),
    "separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "untidy names": lambda f: csv(f.rename(columns=lambda name: f" {name.upper()}\xa0")),
    "saved index": lambda f: f.set_axis(f.index * 3 % 50).to_csv(),
    "index saved twice": lambda f: f.reset_index(names="Unnamed: 0").to_csv(),
    "trailing delimiters": lambda f: csv(f).replace("\n", ",\n"),
    "numpy's comments": lambda f: "# the power of one plant, hourly\n# power data\n# " + csv(f, sep=" "),
    "grouped with commas": lambda f: csv(grouped(f, ",.")),
    "grouped with points": lambda f: csv(grouped(f, ".,"), sep=";"),
    "grouped with spaces": lambda f: csv(grouped(f, "\xa0,"), sep=";"),
    "typographic minus": lambda f: csv(f).replace("-", "−"),
    "long comments": lambda f: "# power is in MW\n" * 250 + csv(f),
    "long preamble": lambda f: "Channel,on\n" * 250 + csv(f),
    "units": lambda f: csv(f).replace("\n", "\ndegC,hPa,1/h,,-,MW\n", 1),
    "one unit": lambda f: csv(f).replace("\n", "\n-,-,-,,,%\n", 1),
    "two exports": lambda f: csv(f[:20]) + csv(f[20:]),
    "two exports with marks and titles": lambda f: f"\ufeffDay 1\n{csv(f[:50])}\ufeffDay 2\n{csv(f[50:])}",
    "two of pandas' exports": lambda f: f[:20].to_csv() + f[20:].to_csv(),
    "R's write.table": lambda f: f.rename(index=str).to_csv(sep=" ", quoting=2, index_label=False),
    "R's write.csv with row names": lambda f: f.rename(index="car {}".format).to_csv(quoting=2),
    "a closing note": lambda f: csv(f) + "\nExported by the plant\n",
    "decomposed accents": lambda f: csv(f).replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it_gives_the_same_data(load, plant, name):
    Path("saved.csv").write_bytes(TEXTS[name](plant).encode())
    assert load("saved.csv").digest == load(plant).digest


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz", "t.XLSX"])
def test_every_format_gives_the_same_data(load, plant, name):
    if name.endswith("XLSX"):
        plant = plant.round(10)  # a workbook keeps 16 digits
        with Path(name).open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
            pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
            plant.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
            book.sheets["Data"]["A1"] = "Plant power"
    else:
        plant.to_parquet(name) if name.endswith("parquet") else plant.to_csv(name)
    saved = load(name)
    assert saved.digest == load(plant).digest and saved.settings.name == "t"


def test_long_numbers_are_rounded_exactly(load):
    """Run ids hash the values, so they must not depend on the version of pandas."""
    values = np.random.default_rng(0).lognormal(0, 10, (300, 2))
    frame = pd.DataFrame({"a": values[:, 0], "power": np.log(values[:, 1])})
    frame.to_parquet("t.parquet")
    for options in ({}, {"sep": ";", "decimal": ","}, {"float_format": "%.25e"}):
        frame.to_csv("t.csv", index=False, **options)
        assert load("t.csv").digest == load("t.parquet").digest


def test_values_are_read_exactly(load, plant):
    problem = load(plant, target="temp", standardize=False).problem()
    np.testing.assert_array_equal(problem.test.y, plant.temp[problem.test.rows])


@pytest.mark.parametrize(
    ("save", "message", "settled_by"),
    [
        (lambda f: csv(f).encode("cp1252"), "set `encoding`", {"encoding": "cp1252"}),
        (lambda f: csv(f, sep="\t").encode("utf-16"), "set `encoding`", {"encoding": "utf-16"}),
        (lambda f: csv(f, header=False).encode(), "no column 'power'", {"columns": ["a", "b", "c", "d", "e", "power"]}),
        (lambda f: f.to_csv(sep="\t", index_label=False).encode(), "`row_names: true`", {"row_names": True}),
        (lambda f: csv(f).replace("\n", "\nu,u,u,u,u,u\n", 1).encode(), r"`skip_rows: \[2\]`", {"skip_rows": 2}),
        (lambda f: (csv(f) + "a,b,c,d,e,f,g\n").encode(), "Row 62 has more.*`skip_rows`", {"skip_rows": [62]}),
        (lambda f: (csv(f[:3], header=False) + csv(f)).encode(), "Row 1 looks like data", {"header_row": 4}),
    ],
)
def test_a_setting_settles_what_the_file_cannot(load, plant, save, message, settled_by):
    Path("saved.csv").write_bytes(save(plant))
    with pytest.raises(InputError, match=message):
        load("saved.csv")
    assert load("saved.csv", **settled_by).digest == load(plant).digest


@pytest.mark.parametrize("mark", ",.")
def test_a_mark_that_could_group_digits_is_not_guessed_at(load, mark):
    Path("t.csv").write_text("a;power\n" + "".join(f"{row % 3};{row}{mark}250\n" for row in range(1, 21)))
    with pytest.raises(InputError, match=f"'1{mark}250' could be 1.250 or 1250.*`decimal.*`thousands"):
        load("t.csv")
    fractions, wholes = load("t.csv", decimal=mark).problem().test, load("t.csv", thousands=mark).problem().test
    np.testing.assert_array_equal(fractions.y, fractions.rows + 1.25)
    np.testing.assert_array_equal(wholes.y, wholes.rows * 1000 + 1250)


@pytest.mark.parametrize("delimiter", ";\t")
@pytest.mark.parametrize("mark", ",.")
def test_a_mark_far_down_a_column_is_not_guessed_at(load, delimiter, mark):
    def save(last):
        rows = [f"{row % 3}{delimiter}{row:,}".replace(",", mark) for row in range(700, 1100)]
        Path("t.csv").write_text("\n".join([f"a{delimiter}power", *rows, f"{last}{delimiter}850"]))

    save(last=1)
    with pytest.raises(InputError, match=f"'1{mark}000' could be"):
        load("t.csv")
    save(last="0,5" if mark == "." else "0.5")  # the last row shows the decimal mark
    test = load("t.csv", test=0.5).problem().test
    np.testing.assert_array_equal(test.y, np.r_[700:1100, 850][test.rows])


def test_a_text_column_is_text_in_every_piece_of_a_large_file(load):
    """pandas reads so wide a file in pieces of 1,024 rows, and the first holds only what looks like numbers."""
    zones = ["01"] * 1100 + ["A", "B"] * 600
    lines = [f"{zone},{row % 7}{',0' * 600}" for row, zone in enumerate(zones)]
    Path("t.csv").write_text("\n".join([f"zone,power{''.join(f',c{at}' for at in range(600))}", *lines]))
    assert load("t.csv", features=["zone"]).problem().encoding["inputs"][0]["categories"] == ["01", "A", "B"]


def test_each_row_that_is_not_data_is_accounted_for(load, plant, caplog):
    caplog.set_level("INFO", "uqjobs")
    Path("t.csv").write_text(f"Plant\n{csv(plant[:5])}\n# restarted\n{csv(plant[5:])}")
    load("t.csv")
    assert "60 rows are data. These are not: 1 (above the header), 8 (empty), 9 (comment), 10 (repeated" in caplog.text


@pytest.mark.parametrize(("name", "save"), [("t.csv", "to_csv"), ("t.xlsx", "to_excel"), ("t.parquet", "to_parquet")])
def test_only_rows_that_exist_count_as_skipped(load, plant, name, save):
    getattr(plant, save)(name, index=False)
    last = 60 if name == "t.parquet" else 61
    data = load(name, skip_rows=[5, last, last + 1, 500])
    assert (data.rows, data.left_out) == (58, (("in `skip_rows`", 2),))


def test_a_note_of_several_lines_is_one_cell_but_stray_quotes_are_refused(load, plant):
    noted = plant.assign(note=["cleaned, oiled,\nchecked, twice, by 2 of us"] + ["ok"] * 59)
    assert load(noted, ignore="note").digest == load(plant).digest
    for stray in (1, 2):
        Path("t.csv").write_text(csv(plant.assign(note="ok")).replace(",ok", ',"ok', stray))
        with pytest.raises(InputError, match="Row 2 opens a quote"):
            load("t.csv", ignore="note")


def test_a_row_that_lacks_a_cell_does_not_slip(load, plant):
    numbers = plant[["temp", "power", "pressure"]].astype(object)
    numbers.loc[5, "pressure"] = None
    expected = load(numbers, ignore="pressure").digest
    Path("t.csv").write_text(csv(numbers).replace(",\n", "\n"))
    with pytest.raises(InputError, match="Row 7 has 2 values for 3 columns"):
        load("t.csv", ignore="pressure")
    assert load("t.csv", ignore="pressure", short_rows=True).digest == expected
    numbers.insert(0, "note", ["two\nlines"] + ["ok"] * 59)
    assert load(numbers, features=["temp"]).digest == expected


def test_a_workbook_is_laid_out_as_text_is(load, plant):
    plant = plant.round(10)
    head = [["Plant"], list(plant), ["degC", "hPa", "1/h", None, None, "MW"]]
    rows = [*[["Notes"]] * 250, *head, *plant[:20].to_numpy(), *head, *plant[20:].to_numpy(), [], ["From the plant"]]
    pd.DataFrame(dict(enumerate(row)) for row in rows).to_excel("t.xlsx", header=False, index=False)
    assert load("t.xlsx").digest == load(plant).digest


def test_the_sheet_must_be_named_where_several_fit(load, plant):
    with pd.ExcelWriter("t.xlsx") as book:
        plant.to_excel(book, sheet_name="2023")
        plant.head(30).to_excel(book, sheet_name="2024")
    with pytest.raises(InputError, match=r"2023, 2024\. Name one with `sheet`"):
        load("t.xlsx")
    assert sum(load("t.xlsx", sheet=2024).sizes[0][1:]) == 30


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "it is empty"),
        ("t.csv", b"a,power\n", "no rows"),
        ("t.csv", b"1,2\n3,4\n", "no header"),
        ("t.csv", b"a,power\n1,2\n3,4,5\n6,7\n", "Row 3 has more values than the 2"),
        ("t.csv", b"a,,power\n1,x,2\n", "Row 2 has a value .'x'. in a column with no name"),
        ("t.csv", b"a,power\n" + b"1,2\n" * 300 + b"1,2,3\n", "Row 302 has more values"),
        ("t.csv", b"a,power\n1,2\n3,4\npower,a\n5,6\n", "Row 4 is a second header"),
        ("t.csv", b"a,power\n1,2\n3,4\na,b,power\n5,6,7\n", "Row 4 is a second header|Row 2 looks like data"),
        ("t.csv", b"Plant\n" * 9 + b"a,b,powr\n" + b"1,2,3\n" * 20, "Did you mean 'powr'"),
        ("t.csv", b"a,power,power\n1,2,3\n", "2 columns are called 'power'"),
        ("t.csv", b"a,a,power\n1,2,3\n", "'a' occurs twice"),
        ("t.csv", b"a;power\n1,5;2,5\n2.5;3,5\n", "Row 3 of column 'a' .'2.5'.* `decimal`"),
        ("t.csv", b",".join([b"power"] + [b"c"] * 5000) + b"\n1\n", "past the limit"),
        ("t.csv.gz", gzip.compress(b"a,power\n" + b"1,2\n" * 99)[:-9], "cannot be read"),
        ("t.parquet", b"a,power\n1,2\n", "cannot be read"),
        ("t.xlsx", b"a,power\n1,2\n", "cannot be read"),
        ("t.xls", b"", "Save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_named_with_the_cause(load, name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=rf"^data \({name}\): .*({message})"):
        load(name)


def test_a_missing_file_offers_its_neighbour(load):
    Path("plant.csv").touch()
    with pytest.raises(InputError, match=r"Did you mean 'plant\.csv'"):
        load("plnat.csv")


def test_a_table_past_the_limit_is_refused_not_cut(load, plant, monkeypatch):
    monkeypatch.setattr(sheet, "MAX_ROWS", 59)
    with pytest.raises(InputError, match="past the limit of 59 rows"):
        load(plant)
