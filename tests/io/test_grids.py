"""Rasters and netCDF grids give the values and the places that GDAL and CF define."""

import h5netcdf
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr

from grenander.workflow import InputError, read_field
from grenander.workflow.cutset import frame
from grenander.workflow.cutset.frame import as_modelled

VALUES = np.random.default_rng(0).normal(size=(8, 9)).astype("float32")
GAP = np.eye(8, 9, dtype=bool)
UTM = rasterio.Affine(30, 0, 450_000, 0, -30, 3_950_000)
LAT, LON = 35 + 0.1 * np.arange(8), 242 + 0.1 * np.arange(9)


def geotiff(path, values, **options):
    options = {"crs": "EPSG:32611", "transform": UTM} | options
    raster = rasterio.open(path, "w", "GTiff", 9, 8, 1, dtype=values.dtype, **options)
    raster.write(values, 1)
    return raster


def test_a_geotiff_is_scaled_and_keeps_its_reference_system(tmp_path):
    with geotiff(tmp_path / "f.tif", np.int16(np.round(1000 * VALUES)), compress="lzw") as raster:
        raster.scales, raster.offsets = [0.001], [5]
    field = read_field(tmp_path / "f.tif")
    np.testing.assert_allclose(field[0], VALUES + 5, atol=6e-4)
    assert pyproj.CRS(field.attrs["crs"]).to_epsg() == 32611
    assert not field.attrs["geographic"]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_world_file_places_a_tiff(tmp_path):
    geotiff(tmp_path / "f.tif", VALUES, crs=None, transform=None).close()
    assert read_field(tmp_path / "f.tif")["x"].values.tolist() == list(range(9))
    (tmp_path / "f.tfw").write_text("30\n0\n0\n-30\n450015\n3949985\n")
    field = read_field(tmp_path / "f.tif")
    assert (field["x"][1], field["y"][1]) == (450_045, 3_949_955)


def test_a_mask_and_a_rounded_no_data_value_are_missing(tmp_path):
    with geotiff(tmp_path / "masked.tif", VALUES) as raster:
        raster.write_mask(~GAP)
    lowest = np.where(GAP, np.finfo("float32").min, VALUES)
    geotiff(tmp_path / "rounded.tif", lowest, nodata=-3.40282e38).close()
    for name in ("masked", "rounded"):
        field = read_field(tmp_path / f"{name}.tif")
        np.testing.assert_array_equal(field[0], np.where(GAP, np.nan, VALUES))
        assert "notes" not in field.attrs


@pytest.mark.parametrize("marker", [-9999, 999.9, -32768, 1e30, float(np.finfo("f").min)])
def test_an_undeclared_no_data_value_is_left_out_and_named(marker):
    given = np.where(GAP, marker, VALUES.astype(float))
    with pytest.warns(UserWarning, match="8 values of .* were taken to mean no data"):
        np.testing.assert_array_equal(read_field(given)[0], np.where(GAP, np.nan, VALUES))
    assert not np.isnan(given).any()


def test_such_a_value_among_its_like_is_data():
    heights = np.where(GAP, 999, (900 + 30 * VALUES).clip(None, 990))
    assert not read_field(heights).isnull().any()


def test_cf_says_which_values_are_valid_and_which_axis_is_which(tmp_path):
    with h5netcdf.File(tmp_path / "f.nc", "w") as file:
        file.dimensions = {"i": 9, "j": 8, "side": 2}
        file.create_variable("i", ["i"], data=LON).attrs.update(axis="X", units="degrees_east")
        file.create_variable("j", ["j"], data=LAT).attrs.update(axis="Y", bounds="j_bounds")
        file.create_variable("j_bounds", ["j", "side"], data=np.c_[LAT - 0.05, LAT + 0.05])
        packed = np.int16(np.round(100 * VALUES))
        packed[0, :3] = 600, -600, 500
        z = file.create_variable("z", ["i", "j"], data=packed.T)
        z.attrs.update(scale_factor=0.01, add_offset=1.0, valid_range=np.int16([-500, 500]))
    field = read_field(tmp_path / "f.nc")
    np.testing.assert_allclose(field[0, 0, :3], [np.nan, np.nan, 6])
    np.testing.assert_allclose(field[0, 1:], VALUES[1:] + 1, atol=0.006)
    assert field["x"].values.tolist() == LON.tolist()
    assert field.attrs["geographic"]


@pytest.mark.parametrize(("kind", "fill"), [("f4", 9.969209968386869e36), ("i2", -32767)])
def test_what_was_never_written_is_missing(tmp_path, kind, fill):
    with h5netcdf.File(tmp_path / "f.nc", "w") as file:
        file.dimensions = {"y": 8, "x": 9}
        file.create_variable("z", ["y", "x"], data=np.where(GAP, fill, 9000 * VALUES).astype(kind))
    field = read_field(tmp_path / "f.nc")
    np.testing.assert_array_equal(field[0].isnull(), GAP)
    assert "notes" not in field.attrs


@pytest.mark.parametrize("is_centred", [0, 1])
def test_gmts_older_layout_is_read(tmp_path, is_centred):
    margin = np.array([-0.05, 0.05]) * is_centred
    variables = {
        "z": ("xysize", VALUES[::-1].ravel(), {"node_offset": is_centred}),
        "x_range": ("side", LON[[0, -1]] + margin),
        "y_range": ("side", LAT[[0, -1]] + margin),
        "dimension": ("side", np.int32([9, 8])),
    }
    xr.Dataset(variables).to_netcdf(tmp_path / "f.grd", engine="scipy")
    field = read_field(tmp_path / "f.grd")
    np.testing.assert_array_equal(field[0], VALUES)
    np.testing.assert_allclose(np.r_[field["x"], field["y"]], np.r_[LON, LAT])


def test_an_uneven_axis_is_read_and_modelled_as_it_is():
    y = np.arange(8.0) ** 2
    field = read_field(xr.DataArray(VALUES, {"y": y, "x": np.arange(9)}))
    assert field["y"].values.tolist() == y.tolist()
    points = as_modelled(field)
    assert np.c_[points["x"], points["y"], points[0]][20].tolist() == [2, 4, VALUES[2, 2]]
    with pytest.raises(InputError, match="y holds 0 twice"):
        read_field(xr.DataArray(VALUES, {"y": y // 2, "x": np.arange(9)}))


@pytest.mark.parametrize("lon", [(np.arange(9) + 356) % 360, (np.arange(9) + 357) % 360 - 180])
def test_a_grid_across_a_seam_of_longitude_is_one_piece(lon):
    grid = xr.DataArray(VALUES, {"lat": LAT, "lon": lon}).sortby("lon")
    field = read_field(grid)
    np.testing.assert_array_equal(field[0], VALUES)
    np.testing.assert_array_equal(np.diff(field["x"]), 1)


def test_a_grid_round_the_globe_keeps_its_longitudes():
    lon = np.linspace(-180, 180, 9)
    field = read_field(xr.DataArray(VALUES, {"lat": LAT, "lon": lon}))
    np.testing.assert_array_equal(field["x"], lon)


def test_a_very_large_grid_is_modelled_in_blocks_and_says_so(monkeypatch):
    monkeypatch.setattr(frame, "MAX_PIXELS", 20)
    variables = {"u": np.where(GAP, np.nan, VALUES), "sd": np.full((8, 9), 0.2)}
    dataset = xr.Dataset({name: (("lat", "lon"), values) for name, values in variables.items()})
    blocks = as_modelled(read_field(dataset.assign_coords(lat=LAT, lon=LON), "u", "sd"))
    expected = [VALUES[[0, 1], [1, 0]].mean(), VALUES[:2, 2:4].mean()]
    np.testing.assert_allclose(blocks[0, 0, :2], expected, rtol=1e-6)
    np.testing.assert_allclose(blocks["error"][0, 0, :2], [0.2 / np.sqrt(2), 0.1])
    np.testing.assert_allclose(blocks["x"], LON[:8:2] + 0.05)
    assert "blocks of 2×2" in blocks.attrs["notes"]
    assert blocks.attrs["geographic"]
