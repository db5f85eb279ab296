"""Pictures are read as their viewers show them. Pillow and tifffile write the files."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image, ImageOps

from grenander.workflow import InputError, read_picture
from grenander.workflow.io.scans import open_scans, write_scan

RAMP = np.uint8(np.add.outer(3 * np.arange(20), 6 * np.arange(30)))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_as_exif_says(tmp_path, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(RAMP).save(tmp_path / "a.jpg", exif=exif)
    shown = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg")))
    np.testing.assert_allclose(read_picture(tmp_path / "a.jpg"), shown, atol=2)
    assert open_scans(tmp_path)[0].shape == shown.shape


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_one_bit_makes_a_mask(tmp_path, suffix):
    Image.fromarray(RAMP > 100).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(open_scans(path, "masks")[0].read()[0] > 0, RAMP > 100)
    np.testing.assert_array_equal(read_picture(path) > 0, RAMP > 100)


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp"])
def test_a_palette_gives_a_pictures_levels_and_a_label_maps_indices(tmp_path, suffix):
    levels = np.random.default_rng(0).permutation(256).astype(np.uint8)
    picture = Image.fromarray(indices := np.uint8(levels.argsort()[RAMP]))
    picture.putpalette(levels.repeat(3).tobytes())
    picture.save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_picture(path), RAMP)
    np.testing.assert_array_equal(open_scans(path, "labels")[0].read()[0], indices)


def test_each_colour_is_a_label_and_is_written_back(tmp_path):
    colours = np.uint8([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)])[RAMP // 60]
    Image.fromarray(colours).save(tmp_path / "a.png")
    (scan,) = open_scans(tmp_path / "a.png", "labels")
    assert len(np.unique(scan.read())) == 4
    write_scan(tmp_path / "b.png", scan.read()[0], scan)
    np.testing.assert_array_equal(Image.open(tmp_path / "b.png"), colours)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_colour_of_sixteen_bits_keeps_its_levels(tmp_path):
    levels = np.arange(600, dtype=np.uint16).reshape(20, 30)
    with rasterio.open(tmp_path / "a.png", "w", "PNG", 30, 20, 3, dtype="uint16") as picture:
        picture.write(np.stack([levels, levels + 1, levels + 2]))
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), levels + 1)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_half_a_file_is_refused(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(256, size=(99, 99), dtype=np.uint8)
    Image.fromarray(noise).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="cannot be read"):
        read_picture(path)


def test_imagejs_channels_are_no_axis_of_space(tmp_path):
    values = np.random.default_rng(0).random((6, 2, 7, 8), np.float32)
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "ZCYX"})
    tifffile.imwrite(tmp_path / "b.tif", values[:, 0], imagej=True, metadata={"axes": "CYX"})
    volume, flat = open_scans(tmp_path)
    assert (volume.shape, flat.shape) == ((6, 7, 8), (7, 8))
    np.testing.assert_array_equal(volume.read(), values.swapaxes(0, 1))
    np.testing.assert_array_equal(flat.read(), values[:, 0])


def test_imagejs_units_are_converted_and_written_back(tmp_path):
    values = np.arange(210, dtype=np.uint16).reshape(5, 6, 7)
    for name, unit, size in (("a", "micron", 1), ("b", r"\u00B5m", 1), ("c", "mm", 1000)):
        metadata = {"axes": "ZYX", "unit": unit, "spacing": 2000, "zunit": "nm"}
        tifffile.imwrite(
            tmp_path / f"{name}.tif",
            values,
            imagej=True,
            resolution=(4 * size, 2 * size),
            metadata=metadata,
        )
    scans = open_scans(tmp_path)
    write_scan(tmp_path / "labels.tif", values.astype(np.int32), scans[2])
    for scan in (*scans, *open_scans(tmp_path / "labels.tif")):
        assert scan.unit == "um"
        np.testing.assert_allclose(np.diag(scan.affine), [2, 0.5, 0.25, 1])
        np.testing.assert_array_equal(scan.read()[0], values)
