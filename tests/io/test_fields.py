"""Fields and curves in the formats of geodesy and image correlation."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

from grenander.workflow import InputError, read_curves, read_field
from grenander.workflow.cutset.frame import working_frame

VALUES = np.random.default_rng(0).normal(size=(8, 9)).astype("float32")
LINES = [[[0, 1], [2, 3.5]], [[4, 5], [6, 7], [8, 9]]]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(("raster", "centre"), [(1, 0.5), (2, 0)], ids=["area", "point"])
def test_a_geotiff_is_read_at_its_pixel_centres(tmp_path, raster, centre):
    tags = [
        (33550, "d", 3, (30, 20, 0)),
        (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0)),
        (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 1025, 0, 1, raster)),
        (42113, "s", 0, "-3.4028234663852886e+38"),
    ]
    stored = np.where(np.eye(8, 9), np.finfo("float32").min, VALUES)
    tifffile.imwrite(tmp_path / "f.TIF", stored, extratags=tags, compression="zlib")
    field = read_field(tmp_path / "f.TIF")
    np.testing.assert_array_equal(field[0], np.where(np.eye(8, 9), np.nan, VALUES))
    np.testing.assert_array_equal(field["x"], 5e5 + 30 * (np.arange(9) + centre))
    np.testing.assert_array_equal(field["y"], 4e6 - 20 * (np.arange(8) + centre))


def test_a_tiff_with_bands_needs_a_choice_and_a_broken_one_is_named(tmp_path, saved):
    tifffile.imwrite(tmp_path / "f.tif", np.stack([VALUES, -VALUES]))
    np.testing.assert_array_equal(read_field(tmp_path / "f.tif", "2")[0], -VALUES)
    with pytest.raises(InputError, match="1, 2; choose"):
        read_field(tmp_path / "f.tif")
    with pytest.raises(InputError, match="as TIFF"):
        read_field(saved("no picture", "broken.tif"))


def test_degrees_of_longitude_shrink_with_latitude():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lon": rng.uniform(0, 4, 900), "lat": rng.uniform(58, 62, 900)})
    step = working_frame(read_field(table.assign(z=rng.random(900))), 1, 10_000).step
    assert step[0] / step[1] == pytest.approx(2, rel=0.05)


def test_a_gmt_grid_is_read_whatever_its_name(tmp_path):
    grid = xr.Dataset({"z": (("lat", "lon"), VALUES)}, {"lat": np.arange(8), "lon": np.arange(9)})
    grid.to_netcdf(tmp_path / "dN.grd", engine="scipy")
    field = read_field(tmp_path / "dN.grd")
    np.testing.assert_array_equal(field[0], VALUES)
    assert field.attrs["geographic"]


@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n0,1,2.5\n3,4,5\n6,9,\n",
        "0 1 2.5\n3 4 5\n6 9 NaN\n",
        "Survey of May\r\n\r\nZ (mm);Y;X\r\n2,5;1;0\r\n;;\r\n5;4;3\r\n#N/A;9;6\r\n",
        "# x y z\n0 1 2.5\n# moved\n3 4 5\n",
        "x,y,spare,z,note\n0,1,,2.5,wet\n3,4,,5,\n",
        "# columns: x y z\n0 1 2.5\n3 4 5\n",
        "Scan of x and y\ny (mm) x (mm) z (mm)\n1 0 2.5\n4 3 5\n",
        "# x, y, z\n0 1 2.5\n3 4 5\n",
        "station,x,y,z\n#1,0,1,2.5\n# moved\n#2,3,4,5\n",
        "id,x,y,z\n1,0,1,2.5\n#2,7,7,7\n3,3,4,5\n",
        "x_undef,y_undef,z\n0,1,2.5\nx_undef,y_undef,z\n3,4,5\n",
        "lat_deg lon_deg vel\n1 0 2.5\n4 3 5\n",
        "Position X [µm]\tPosition Y [µm]\tT\n0\t1\t2,5\n3\t4\t5\n",
        ",station,x,y,z\n0,A 1,0,1,2.5\n1,B,3,4,5\n",
    ],
)
def test_points_read_the_same_however_they_were_saved(saved, text):
    field = read_field(saved(text))
    assert np.c_[field["x"], field["y"], field[0]].tolist() == [[0, 1, 2.5], [3, 4, 5]]


@pytest.mark.parametrize(
    "text",
    [
        'x,y,z\n"1,200.5",850,3\n950,"1,400",4\n',
        "x;y;z\n1.200,5;850;3\n950;1.400;4\n",
        "x;y;z\n1\u00a0200,5;850;3\n950;1\u00a0400;4\n",
        "x;y;z\n1200,500;850,000;3,000\n950,000;1400,000;4,000\n",
    ],
)
def test_thousands_are_read_where_they_are_in_no_doubt(saved, text):
    field = read_field(saved(text))
    assert np.c_[field["x"], field["y"]].tolist() == [[1200.5, 850], [950, 1400]]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("x,y,z\n0,1,2.5\n,,7\n3,4,5\n", "without coordinates were left out: 1, from .* line 3"),
        ("# x and y, then heights in mm\n0 1 2.5\n3 4 5\n", "first two were read as x and y"),
        ("# col row height\n0 1 2.5\n3 4 5\n", "Line 1 names no x and y"),
    ],
)
def test_what_is_left_out_or_assumed_is_said(saved, text, note):
    with pytest.warns(UserWarning, match=note):
        field = read_field(saved(text))
    assert np.c_[field["x"], field["y"], field[0]].tolist() == [[0, 1, 2.5], [3, 4, 5]]


@pytest.mark.parametrize(
    ("headings", "variables", "names", "errors"),
    [
        ("ve,vn,se,sn", (), ["ve", "vn"], [3, 4]),
        ("ve,vn,se,sn", "vn", ["vn"], [4]),
        ("vel_east,vel_north,sig_e,sig_n", (), ["vel_east", "vel_north"], [3, 4]),
        ("uz,uz_sd", (), ["uz"], [2]),
        ("uz,sd", (), ["uz"], [2]),
        (
            "displacement_x,displacement_y,eps_x,eps_y",
            (),
            ["displacement_x", "displacement_y"],
            [0, 0],
        ),
        ("ux,uy,sigma_x,sigma_y", (), ["ux", "uy"], [0, 0]),  # those are stresses
        ("U_mm,V_mm,W_mm", (), ["u_mm", "v_mm"], [0, 0]),
    ],
)
def test_components_and_their_errors_are_found_by_name(saved, headings, variables, names, errors):
    values = np.arange(1, headings.count(",") + 2)
    rows = [",".join(map(str, [n, 2 * n, *n * values])) for n in (1, 2)]
    field = read_field(saved("\n".join([f"x,y,{headings}", *rows])), variables)
    assert list(field["component"].values) == names
    assert field["error"].values[:, 0].tolist() == errors


@pytest.mark.parametrize("other_line", [None, " ", "# moved", "x,y,z"])
def test_a_long_table_is_read_and_a_fault_deep_in_it_named(saved, other_line):
    rows = [f"{n % 400},{n // 400},{n}" for n in range(300_000)]
    rows[-3] = other_line or rows[-3]
    field = read_field(saved("\n".join(["Title", "x,y,z", *rows])))
    assert field.values[0, [0, -1]].tolist() == [0, 299_999]
    assert field.size == len(rows) - bool(other_line)
    for row, cause in (("1,2,oops", "'oops' is not a number"), ("1,2,3,4", "4 cells")):
        with pytest.raises(InputError, match=f"line 300002: {cause}"):
            read_field(saved("\n".join(["x,y,z", *rows, row])))


@pytest.mark.filterwarnings("ignore:Having no header")
@pytest.mark.parametrize("header", [True, False])
def test_a_nodemap_gives_its_displacements(saved, header):
    names = ["index", "x_undf", "y_undf", "z_undf", "ux", "uy", "uz", *"abcd"]
    rows = np.c_[1:9, VALUES, np.zeros(8)]
    lines = ["#  " + " ;  ".join(names)] * header + [";  ".join(map(str, row)) for row in rows]
    field = read_field(saved("\n".join(lines)))
    assert list(field["component"].values) == ["ux", "uy"]
    np.testing.assert_array_equal(np.r_[[field["x"], field["y"]], field], rows.T[[1, 2, 4, 5]])


def test_gmt_velocities_come_with_their_errors(saved):
    with pytest.warns(UserWarning, match="read as GMT's velocities"):
        field = read_field(saved("-118 34 -13 15 0.8 0.6 0.1\n-119 35 -23 21 0.7 0.5 0\n"))
    assert field.values.tolist() == [[-13, -23], [15, 21]]
    assert field["error"].values.tolist() == [[0.8, 0.7], [0.6, 0.5]]
    assert field.attrs["geographic"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("site,x,y,z\nA,0,1,2\nB,3,4,5\nTotal,3,5,7\n", "line 4: 'Total' sums up other rows"),
        ("x,y,z\n0,1,2\n3,4,five\n", "line 3: 'five'"),
        (
            'x,y,z\n"1,200",850,3\n950,"1,400",4\n',
            "line 2: the comma in '1,200' may mark thousands",
        ),
        ("northing_ish eastish z\n0 1 2\n3 4 5\n", "line 1: these headings are not understood"),
        ("# the lat and lon of it\n0 1 2\n3 4 5\n", "line 1, has 6 words above 3 columns"),
        ("x y u v\n0 1 2 3\n3 4 5\n", "line 3: cells are lacking"),
        ("x y z\nA 0 1 2\nB 3 4 5\n", "line 2: 4 cells under 3 headings"),
        ("x,y,z\n0,1,2\n" + "7" * 200_000, "line 3, has over 100,000 characters"),
        ("x,y,z\n0,1,2\n3,4,5\n1,3,5\n1e9,2,2\n", r"x = 1e\+09 lies far from the others"),
        ("x,y,z,sd\n0,1,2,1\n3,4,5,-1\n", "line 3, has a missing or negative error"),
        ("x,y,a,b\n0,1,2,3\n3,4,5,6\n", "a, b; choose"),
        ("x,y,z\n0,1,2\n3,1,5\n", "along a line"),
        ("x,y,z\n", "no values"),
    ],
    ids=lambda text: text[:30],
)
def test_unclear_points_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_field(saved(text))


def test_gmt_segments_and_geojson_give_the_same_curves(saved):
    geometry = {"type": "MultiLineString", "coordinates": LINES}
    features = [{"type": "Feature", "geometry": shape} for shape in (geometry, None)]
    for text in (
        '# faults\n> -L"first one"\n0 1\n2\t3.5\n>\n> stray\n1 1\n> 2\n 4 5\n 6 7\n 8 9\n',
        json.dumps(geometry),
        json.dumps({"type": "FeatureCollection", "features": features}, indent=1),
    ):
        assert [curve.tolist() for curve in read_curves(saved(text))] == LINES
    with pytest.raises(InputError, match="no lines"):
        read_curves(saved('{"type": "Point", "coordinates": [0, 1]}'))
