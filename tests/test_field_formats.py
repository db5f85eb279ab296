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
        ",station,x,y,z\n0,A 1,0,1,2.5\n1,B,3,4,5\n",
    ],
)
def test_points_read_the_same_however_they_were_saved(saved, text):
    field = read_field(saved(text))
    assert np.c_[field["x"], field["y"], field[0]].tolist() == [[0, 1, 2.5], [3, 4, 5]]


@pytest.mark.parametrize("header", [True, False])
def test_a_nodemap_gives_its_displacements(saved, header):
    names = ["index", "x_undf", "y_undf", "z_undf", "ux", "uy", "uz", *"abcd"]
    rows = np.c_[1:9, VALUES, np.zeros(8)]
    lines = ["#  " + " ;  ".join(names)] * header + [";  ".join(map(str, row)) for row in rows]
    field = read_field(saved("\n".join(lines)))
    assert list(field["component"].values) == ["ux", "uy"]
    np.testing.assert_array_equal(np.r_[[field["x"], field["y"]], field], rows.T[[1, 2, 4, 5]])


def test_gmt_velocities_come_with_their_errors(saved):
    field = read_field(saved("-118 34 -13 15 0.8 0.6 0.1\n-119 35 -23 21 0.7 0.5 0\n"))
    assert field.values.tolist() == [[-13, -23], [15, 21]]
    assert field["error"].values.tolist() == [[0.8, 0.7], [0.6, 0.5]]
    assert field.attrs["geographic"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y,z\n0,1,2\n3,4,five\n", "line 3: 'five'"),
        ("x,y,z\n0,1,2\n3,,5\n", "line 3, has a value but no place"),
        ("x,y,z,sd\n0,1,2,1\n3,4,5,-1\n", "line 3, has a missing or negative error"),
        ("x,y,a,b\n0,1,2,3\n3,4,5,6\n", "a, b; choose"),
        ("x,y,z\n0,1,2\n3,1,5\n", "along a line"),
        ("x,y,z\n", "no values"),
    ],
)
def test_unclear_points_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read_field(saved(text))


def test_gmt_segments_and_geojson_give_the_same_curves(saved):
    geometry = {"type": "MultiLineString", "coordinates": LINES}
    features = [{"type": "Feature", "geometry": one} for one in (geometry, None)]
    for text in (
        '# faults\n> -L"first one"\n0 1\n2\t3.5\n>\n> stray\n1 1\n> 2\n 4 5\n 6 7\n 8 9\n',
        json.dumps(geometry),
        json.dumps({"type": "FeatureCollection", "features": features}, indent=1),
    ):
        assert [one.tolist() for one in read_curves(saved(text))] == LINES
    with pytest.raises(InputError, match="no lines"):
        read_curves(saved('{"type": "Point", "coordinates": [0, 1]}'))
