import numpy as np
import pandas as pd
import pytest
import xlwt

import rulnb
from rulnb.data.sheets import numbers, read_sheet, read_sheets, text_of

DAYS = [f"2025-01-{day:02}" for day in range(1, 31)]


@pytest.fixture
def sheet_of(tmp_path):
    def read(*lines, **options):
        (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_sheet(tmp_path / "t.csv", **options)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["°C", "é", "Pompe à eau", "m/s²", "Größe", "Süd – 1"])
@pytest.mark.parametrize("rows_above", [0, 100_000])
def test_one_accent_is_read_right_wherever_it_stands(tmp_path, encoding, word, rows_above):
    text = "1,2\n" * rows_above + f"{word},3\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert text_of(tmp_path / "t.csv") == text


def test_rows_keep_their_line_numbers(sheet_of):
    sheet = sheet_of("Route 7", "", "Speed: 1500", "date,rms", ",g", f"{DAYS[0]},1", "", ",", f"{DAYS[1]},2")
    assert sheet.titles == 3
    assert sheet.frame.to_dict("index") == {6: {"date": DAYS[0], "rms (g)": "1"}, 9: {"date": DAYS[1], "rms (g)": "2"}}


@pytest.mark.parametrize("nothing", ["", "Bad", "I/O Timeout"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_wide_sparse_table_keeps_every_row(sheet_of, nothing, separator):
    tags = [f"10-VT-10{k}" for k in range(6)]
    rows = [[day] + ["1.5" if k == row % 6 else nothing for k in range(6)] for row, day in enumerate(DAYS)]
    rows[20] = [DAYS[20]] + ["2.5"] * 6
    frame = sheet_of(*(separator.join(row) for row in [["Time", *tags], *rows])).frame
    assert list(frame) == ["Time", *tags]
    assert frame.to_numpy().tolist() == rows


@pytest.mark.parametrize("nothing", ["", "Bad", "not measured"])
def test_a_first_row_with_no_number_is_no_header(sheet_of, nothing):
    rows = [f"P1,DE,H,{nothing}"] + [f"P1,DE,H,{k}.5" for k in range(9)]
    frame = sheet_of("machine,point,direction,rms", *rows).frame
    assert list(frame) == ["machine", "point", "direction", "rms"]
    assert len(frame) == 10


def test_sparse_first_rows_are_kept_without_a_header(sheet_of):
    assert len(sheet_of("0.1,,", "0.2,,", *["0.3,0.4,0.5"] * 8).frame) == 10


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (["Date,Fan,,Pump,", ",H,V,H,V"], ["Date", "Fan H", "Fan V", "Pump H", "Pump V"]),
        ([",Fan,,Pump,", "Date,H,V,H,V"], ["Date", "Fan H", "Fan V", "Pump H", "Pump V"]),
        (["Date,Fan,Fan", ",RMS,Temp", ",g,°C"], ["Date", "Fan RMS (g)", "Fan Temp (°C)"]),
        (["Date,Fan,Pump", ",RMS,RMS"], ["Date", "Fan RMS", "Pump RMS"]),
        (["Time,VT1,VT2", "Description,Fan DE,Fan NDE"], ["Time", "VT1 (Fan DE)", "VT2 (Fan NDE)"]),
        (["Date,RMS,Oil", ",mm/s,bar"], ["Date", "RMS (mm/s)", "Oil (bar)"]),
        (["Site,north", "Date,RMS"], ["Date", "RMS"]),
        (["Date,RMS,RMS"], ["Date", "RMS", "RMS 2"]),
        (["Date,101,102"], ["Date", "101", "102"]),
    ],
)
def test_headers(sheet_of, header, names):
    frame = sheet_of(*header, *(day + ",1.5" * (len(names) - 1) for day in DAYS)).frame
    assert list(frame) == names
    assert frame.iloc[:, 0].tolist() == DAYS


def test_ragged_rows_keep_their_cells(sheet_of):
    rows = [f"{k},1.5" for k in range(1000)]
    rows[3] = "3"
    rows[900] = "900,1.5,greased,by Ann"
    frame = sheet_of("age_h,rms", *rows).frame
    assert len(frame) == 1000
    assert frame.loc[5].tolist() == ["3", "", "", ""]
    assert frame.loc[902].tolist() == ["900", "1.5", "greased", "by Ann"]


def test_a_number_cut_in_two_is_refused_by_its_line(sheet_of):
    with pytest.raises(rulnb.InputError, match="line 3 has more cells"):
        sheet_of("date,rms", f"{DAYS[0]},1.5", f"{DAYS[1]},1,6", f"{DAYS[2]},1.7")


def test_a_header_that_comes_again(sheet_of):
    rows = [f"{k},1.5" for k in range(5)]
    assert len(sheet_of("age_h,rms", *rows, "age_h,rms", *rows).frame) == 10
    with pytest.raises(rulnb.InputError, match="change their order at line 7"):
        sheet_of("age_h,rms", *rows, "rms,age_h", *rows)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_a_small_table_of_words(sheet_of, separator):
    lines = ["Bearings, north; 2025", "", separator.join(["bearing", "note"]), separator.join(["fan", '"a, b; c"'])]
    sheet = sheet_of(*lines, header=lambda cells: "bearing" in cells)
    assert sheet.frame.to_dict("records") == [{"bearing": "fan", "note": "a, b; c"}]
    assert sheet.titles == 2
    assert sheet_of(*lines[:3], header=lambda cells: "bearing" in cells).frame.shape == (0, 2)


def test_a_mark_within_the_cells_is_not_the_separator(sheet_of):
    assert list(sheet_of("time,tag,value", *(f"{day},Plant|Fan;DE,1.5" for day in DAYS)).frame) == [
        "time",
        "tag",
        "value",
    ]


def test_points_are_thousands_marks_only_beside_decimal_commas(sheet_of):
    assert sheet_of("rpm;rms", "1.480;0,51", "980;0,52").frame.rpm.tolist() == ["1480", "980"]
    assert sheet_of("rpm;rms", "1480;1.512", "980;1.522").frame.rms.tolist() == ["1.512", "1.522"]


def write_workbook(path, sheets):
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        for name, frame in sheets.items():
            sheet = book.add_sheet(name)
            for row, cells in enumerate([list(frame), *frame.to_numpy().tolist()], 2):
                for column, cell in enumerate(cells):
                    style = xlwt.easyxf(num_format_str="YYYY-MM-DD" if column == 0 else "General")
                    sheet.write(row, column, cell, style)
        book.save(path)
        return
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2)


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_every_sheet_of_a_workbook(tmp_path, suffix):
    fan = pd.DataFrame({"date": pd.to_datetime(DAYS), "rms": np.arange(30) / 4})
    write_workbook(tmp_path / f"a{suffix}", {"fan": fan, "empty": pd.DataFrame(), "pump": fan.head(1)})
    first, second = read_sheets(tmp_path / f"a{suffix}")
    assert (first.name, first.titles, first.frame.index[0]) == ("fan", 2, 4)
    assert (second.name, len(second.frame)) == ("pump", 1)
    assert pd.to_datetime(first.frame["date"]).tolist() == fan["date"].tolist()
    assert numbers(first.frame["rms"]).tolist() == fan["rms"].tolist()


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.xls", "a.ods", "a.parquet"])
def test_a_file_that_cannot_be_opened_is_named(tmp_path, name):
    (tmp_path / name).symlink_to(tmp_path / "gone")
    with pytest.raises(rulnb.InputError, match=f"{name} cannot be read"):
        read_sheets(tmp_path / name)
    (tmp_path / "gone").write_bytes(b"PK\3\4 cut short")
    with pytest.raises(rulnb.InputError, match=name):
        read_sheets(tmp_path / name)


def test_plain_and_other_numbers_in_one_column():
    cells = pd.Series(["1.5", "Bad", "", "−2", " 3 ", "1 234,5", "1e3", "0,25", "inf", None], index=[7] * 10)
    expected = [1.5, np.nan, np.nan, -2, 3, 1234.5, 1000, 0.25, np.nan, np.nan]
    for decimal in (None, ","):
        assert np.array_equal(numbers(cells, decimal), expected, equal_nan=True)
