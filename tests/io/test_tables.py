"""Files as people save them give the clean file's result, or a message that names the cause."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from grenander.workflow import InputError, read_curves, read_field, read_images, read_labels
from grenander.workflow.io.curve_tables import read_curve_table

POINTS = [[0.5, -1.25], [3.0, 4.5]]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def save(text):
        path.write_bytes(text.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n0.5,-1.25\n3,4.5",
        "\ufeffX;Y\r\n0,5;-1,25\r\n;\r\n3;4,5\r\n",
        "Crack path, specimen 3\n\ny (mm)\tx (mm)\n-1.25\t0.5\n4.5\t3\n",
        ',x,y,note\n0,"0,5","-1,25",start\n1,3,"4,5"\n',
        "# x y\n5e-1   -1.25\n# tip\n3 4.5\n",
        "x;y\n[mm];[mm]\n0,5;-1,25\n3;4,5\n",
        "0.5, -1.25\n3, 4.5\n",
        "0.5 -1.25\n3 4.5\n",
    ],
)
def test_a_curve_reads_the_same_however_it_was_saved(saved, text):
    assert [curve.tolist() for curve in read_curves(saved(text))] == [POINTS]


@given(
    st.lists(st.tuples(*[st.floats(-1e7, 1e7)] * 2), min_size=2, max_size=5),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", "."), (" ", ".")]),
)
def test_any_curve_survives_a_round_trip(saved, points, marks):
    separator, decimal = marks
    rows = [
        separator.join(repr(value).replace(".", decimal) for value in point) for point in points
    ]
    np.testing.assert_array_equal(
        read_curves(saved("\n".join([f"x{separator}y", *rows])))[0], points
    )


def test_a_column_tells_curves_apart(saved):
    curves = read_curves(saved("curve,x,y\na,0,0\na,1,1\nb,5,5\nb,6,7\n"))
    assert [curve.tolist() for curve in curves] == [[[0, 0], [1, 1]], [[5, 5], [6, 7]]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("x,y\n1,2\n", "two points"),
        ("x,y\n1,2\n3,\n", "line 3"),
        ("x,y\n1,2\nnan,3\n", "line 3"),
        ("x,y\n#VALUE!,2\n1,2\n4,3\n", "line 2"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "4 cells"),
        ("x;y\n1,234;2.5\n3;4\n", "comma"),
        ("x,y,x\n1,2,3\n4,5,6\n", "more than one"),
        ("a,b\n1,2\n3,4\n", "columns x and y"),
    ],
)
def test_an_unclear_curve_is_refused(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_curves(saved(text))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("7\n10\n7\n", [7, 10, 7]),
        ("\ufeffDigit\r\n7.0\r\n\r\n1e1\r\n7;;\r\n", [7, 10, 7]),
        ("Batch 2\nfile;Label\na.png;7\nb.png;10\nc.png;7\n", [7, 10, 7]),
        ("007\n7\n007\n", ["007", "7", "007"]),
        ('label\n"red, dark"\nnone\nred fox\n', ["red, dark", "none", "red fox"]),
        ("class\nmethod\nclass\n", ["class", "method", "class"]),
    ],
)
def test_labels_read_the_same_however_they_were_saved(saved, text, labels):
    assert read_labels(saved(text), 3).tolist() == labels


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\n2\n", "2 labels for 3"),
        ("a.png,1\nb.png,2\nc.png,1\n", "several columns"),
        ("Cat\ndog\ncat\n", "both 'Cat' and 'cat'"),
        ("1\nNA\n2\n", "line 2: the label is missing"),
        ("a\nb\nNaN\n", "line 3: the label is missing"),
        ("label\na\nb\n", "2 labels for 3 images. A label is missing"),
        ("id,label\n1,a\n2,\n3,b\n", "line 3"),
    ],
)
def test_unclear_labels_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(saved(text), 3)


def test_an_oversized_array_is_refused_from_its_header(tmp_path):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 999, 999)}
        )
    with pytest.raises(InputError, match="limit"):
        read_images(tmp_path / "huge.npy")


def test_a_field_reads_the_same_from_every_source(tmp_path):
    values = np.random.default_rng(0).normal(size=(8, 9))
    np.savez(tmp_path / "f.npz", field=values, other=values + 1)
    xr.Dataset({"field": (("time", "x", "y"), values.T[None])}).to_netcdf(
        tmp_path / "f.nc", engine="scipy"
    )
    expected = read_field(values)
    for found in (
        read_field(tmp_path / "f.npz", "field"),
        read_field(tmp_path / "f.nc"),
        read_field(expected),
    ):
        xr.testing.assert_equal(found, expected)


@pytest.mark.parametrize(
    "text",
    [
        "id,x,y\n1,0,0\n1,1,1\n2,5,0\n2,6,1\n",
        "Fault name;x;y\nA;0;0\nA;1;1\nB;5;0\nB;6;1\n",
        "0 0\n1 1\n\n5 0\n6 1\n",
        "0,0\n1,1\nNaN,NaN\n5,0\n6,1\n",
        "# Format: lon lat\n> fault\n0 0 7\n1 1 8\nNaN NaN NaN\n5 0 7\n6 1 8\n",
        "# Format: lat lon\n>\n0 0 7\n1 1 8\n>\n0 5 7\n1 6 8\n",
    ],
)
def test_two_curves_stay_apart(saved, text):
    found = [curve.tolist() for curve in read_curves(saved(text))]
    assert found == [[[0, 0], [1, 1]], [[5, 0], [6, 1]]]


def test_what_only_numbers_the_vertices_or_spaces_them_out_parts_no_curve(saved):
    for text in (
        "id,x,y\n1,0,0\n2,1,1\n3,2,0\n4,3,1\n",
        "x,y\n0,0\n1,1\n,\n2,0\n3,1\n",
        "0 0\n\n1 1\n\n2 0\n\n3 1\n",
    ):
        assert [len(curve) for curve in read_curves(saved(text))] == [4]
    with pytest.raises(InputError, match="line 5: the curve jumps after an empty row"):
        read_curves(saved("x,y\n0,0\n1,1\n\n5,0\n6,1\n"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_is_read_in_any_usual_encoding(tmp_path, encoding, ending):
    (tmp_path / "l.txt").write_bytes(ending.join(["label", "été", "µm", "été"]).encode(encoding))
    assert read_labels(tmp_path / "l.txt").tolist() == ["été", "µm", "été"]


def test_a_workbook_is_read_from_the_one_sheet_that_fits(tmp_path):
    curve = pd.DataFrame(POINTS, columns=["x", "y"])
    with pd.ExcelWriter(tmp_path / "w.xlsx") as book:
        pd.DataFrame({"Notes": ["Specimen 3"]}).to_excel(book, sheet_name="About", index=False)
        curve.to_excel(book, sheet_name="Path", index=False, startrow=2, startcol=1)
    assert read_curves(tmp_path / "w.xlsx")[0].tolist() == POINTS
    with pd.ExcelWriter(tmp_path / "w.xlsx", mode="a") as book:
        curve.to_excel(book, sheet_name="Other", index=False)
    with pytest.raises(InputError, match=r"several tables: .*Path; .*Other"):
        read_curves(tmp_path / "w.xlsx")


@pytest.mark.parametrize("form", ["{}", "age_{}", "X{}", "day-{}", "{} yr"])
def test_headings_give_the_places_of_a_table_of_curves(saved, form):
    header = ",".join(["name", *map(form.format, [1, 2, 3, 4.5, 6])])
    values, places = read_curve_table(saved(f"{header}\na,7.5,8,9,10,11\nb,1,2,,4,5\n"))
    assert places.tolist() == [1, 2, 3, 4.5, 6]
    np.testing.assert_array_equal(values, [[7.5, 8, 9, 10, 11], [1, 2, np.nan, 4, 5]])


def test_the_first_curve_is_not_taken_for_headings_that_are_not_understood(saved):
    with pytest.raises(InputError, match="line 1: these headings are not understood"):
        read_curve_table(saved("name,Jan,Feb,Mar,Apr,May\na,1,2,3,4,5\nb,2,3,4,5,6\n"))


@given(st.text('xy1.,; \t\n#>"-eNa', max_size=40), st.sampled_from(["", "x,y,z\n", "x y\n"]))
def test_any_text_is_read_or_refused_in_a_line(saved, text, header):
    for reader in (read_curves, read_field, read_labels, read_curve_table):
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                assert len(reader(saved(header + text)))
        except InputError as refusal:
            assert "\n" not in str(refusal)
