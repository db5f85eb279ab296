"""Files as people save them give the clean file's result, or a message that names the cause."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from grenander.workflow import InputError, read_curves, read_field, read_images, read_labels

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
        ('label\n"red, dark"\nNA\nred fox\n', ["red, dark", "NA", "red fox"]),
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
    with pytest.raises(InputError, match="evenly spaced"):
        read_field(xr.DataArray(values, {"y": np.arange(8) ** 2, "x": np.arange(9)}))
