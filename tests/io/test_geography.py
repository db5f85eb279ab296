"""Curves meet a field in its reference system, and results open in place in GDAL."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from grenander.workflow import InputError, fit_cutset, read_curves, read_field, smooth_field
from grenander.workflow.io import geography
from grenander.workflow.io.vectors import write_geojson

X, Y = 450_015 + 30.0 * np.arange(16), 3_949_985 - 30.0 * np.arange(14)
CRACK = np.array([[449_990.0, 3_949_790], [450_300, 3_949_790]])
TO_DEGREES = pyproj.Transformer.from_crs(32611, 4326, always_xy=True)
IN_DEGREES = np.column_stack(TO_DEGREES.transform(*CRACK.T))


@pytest.fixture(scope="module")
def field():
    clean = np.sqrt((X - 450_300 + 1j * (Y[:, None] - 3_949_790)) / 30).imag
    values = np.random.default_rng(0).normal(clean, 0.03)
    return read_field(xr.DataArray(values, {"y": Y, "x": X}, name="u"), crs="EPSG:32611")


@pytest.mark.parametrize(
    ("suffix", "crs"),
    [("geojson", 4326), ("kml", 4326), ("shp", 3857), ("gpkg", 32610), ("gpkg", 32611)],
)
def test_a_curve_is_transformed_to_the_fields_reference_system(tmp_path, field, suffix, crs):
    own = pyproj.Transformer.from_crs(32611, crs, always_xy=True).transform(*CRACK.T)
    shapes, path = np.array([shapely.linestrings(*own).wkb], object), tmp_path / f"fault.{suffix}"
    options = {"driver": "KML" if suffix == "kml" else None, "crs": f"EPSG:{crs}"}
    pyogrio.raw.write(str(path), shapes, [], [], geometry_type="LineString", **options)
    np.testing.assert_allclose(read_curves(path, field), [CRACK], atol=0.01, rtol=0)
    np.testing.assert_allclose(read_curves(path), [np.transpose(own)])


def test_a_table_of_degrees_and_geojson_of_metres_are_both_understood(tmp_path, field):
    pd.DataFrame(IN_DEGREES, columns=["lon", "lat"]).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "b.json").write_text(shapely.to_geojson(shapely.LineString(CRACK)))
    for name in ("a.csv", "b.json"):
        np.testing.assert_allclose(read_curves(tmp_path / name, field), [CRACK], atol=0.01, rtol=0)


def test_a_damaged_vector_file_is_refused(tmp_path):
    lines = [
        {"type": "LineString", "coordinates": points} for points in ([[0, 1], [2, 3]], [[0, "a"]])
    ]
    features = [{"type": "Feature", "geometry": line} for line in lines]
    whole = json.dumps({"type": "FeatureCollection", "features": features})
    for name, text in {
        "a.json": whole,
        "b.json": whole[:70],
        "c.shp": whole,
        "d.kml": "<kml",
    }.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match=name):
            read_curves(tmp_path / name)


@given(st.floats(-360, 360), st.floats(1, 150), st.sampled_from([0, 180]))
def test_longitudes_come_together_across_any_seam(west, width, seam):
    true = west + np.linspace(0, width, 30)
    found = geography.together((true + seam) % 360 - seam)
    np.testing.assert_allclose(found - found[0], true - true[0], atol=1e-6)


def test_points_and_curves_meet_across_the_date_line(tmp_path):
    table = pd.DataFrame({"lon": [177, 179, -179, -177], "lat": [0, 3, 1, 2], "v": [1, 2, 3, 5]})
    field = read_field(table)
    assert field["x"].values.tolist() == [177, 179, 181, 183]
    (tmp_path / "fault.txt").write_text("-178 1\n178 2\n")
    (curve,) = read_curves(tmp_path / "fault.txt", field)
    assert curve.tolist() == [[182, 1], [178, 2]]
    write_geojson(tmp_path / "arcs.geojson", [curve], geography.crs_of(field))
    pieces = read_curves(tmp_path / "arcs.geojson")
    assert sorted(sorted(piece[:, 0]) for piece in pieces) == [[-180, -178], [178, 180]]


@pytest.mark.parametrize("crs", [None, "IAU_2015:49900"], ids=["none", "Mars"])
def test_curves_that_are_not_on_earth_are_written_as_they_are(tmp_path, crs):
    write_geojson(tmp_path / "arcs.geojson", [CRACK / 7], crs)
    np.testing.assert_allclose(read_curves(tmp_path / "arcs.geojson"), [CRACK / 7], rtol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("transposed", [False, True])
def test_maps_open_in_place_in_gdal(tmp_path, field, transposed):
    write_geojson(tmp_path / "fault.geojson", [CRACK], "EPSG:32611")
    given = field[0].drop_attrs().assign_attrs(crs=32611).drop_vars("component")
    given = given.T if transposed else given.sortby("y")
    smoothing = smooth_field(given, tmp_path / "fault.geojson", draws=10, seed=0)
    smoothing.save(tmp_path)
    mean = smoothing.field["mean"]
    for name in (tmp_path / "mean.tif", f"NETCDF:{tmp_path}/field.nc:mean"):
        with rasterio.open(name) as raster:
            assert raster.crs.to_epsg() == 32611
            assert raster.bounds == (450_000, 3_949_580, 450_480, 3_950_000)
            assert next(raster.sample([(X[3], Y[5])])) == mean.sel(x=X[3], y=Y[5]).item()
    assert pyproj.CRS(read_field(tmp_path / "field.nc", "mean").attrs["crs"]).to_epsg() == 32611


@pytest.mark.slow
def test_arcs_go_out_in_wgs84_and_serve_a_field_in_degrees(tmp_path, field):
    fit = fit_cutset(field, arcs=1, draws=25, seed=0)
    fit.save(tmp_path)
    (feature,) = json.loads((tmp_path / "arcs.geojson").read_text())["features"]
    expected = np.column_stack(TO_DEGREES.transform(*fit.curves[0].T))
    np.testing.assert_allclose(feature["geometry"]["coordinates"], expected, atol=1e-8, rtol=0)
    lon, lat = TO_DEGREES.transform(*np.meshgrid(X, Y))
    table = pd.DataFrame({"lon": lon.ravel() + 360, "lat": lat.ravel(), "u": field.values.ravel()})
    table.loc[0, "lon"] = np.nan
    smoothing = smooth_field(table, fit, draws=10, seed=0)
    np.testing.assert_allclose(smoothing.curves[0] - [360, 0], expected)
    assert "without coordinates" in smoothing.cautions[0]
    assert smoothing.predict(expected).equals(smoothing.predict(expected + np.array([360, 0])))
