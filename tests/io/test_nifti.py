"""NIfTI files mean to us what they mean to SimpleITK."""

from itertools import product

import nibabel
import numpy as np
import pytest
import SimpleITK
from scipy.spatial.transform import Rotation
from simulated_scans import draw_scans

from grenander.workflow import InputError, fit_atlas, load_atlas, write_registrations
from grenander.workflow.io.scans import open_scans


def affine(turns, sides, origin):
    return nibabel.affines.from_matvec(
        Rotation.from_euler("zxy", turns, True).as_matrix() * sides, origin
    )


QFORM = affine([10, 5, 0], [1, 2, 3], [1, 2, 3])
SFORMS = {
    "turned": affine([40, 0, 0], [1, 2, 3], [7, 8, 9]),
    "scaled": affine([40, 0, 0], [2, 2, 4], [7, 8, 9]),
    "skewed": QFORM + 0.5 * np.outer([1, 0, 0, 0], [0, 1, 0, 0]),
}


@pytest.mark.parametrize("unit", ["mm", "micron"])
@pytest.mark.parametrize("kind", SFORMS)
def test_voxels_lie_where_itk_has_them(tmp_path, kind, unit):
    for qform_code, sform_code in product((0, 1, 2), (0, 1, 2, 4)):
        header = nibabel.Nifti1Header()
        header.set_data_shape((5, 6, 7))
        header.set_qform(QFORM, qform_code)
        header.set_sform(SFORMS[kind], sform_code)
        header.set_xyzt_units(unit)
        nibabel.save(
            nibabel.Nifti1Image(np.zeros((5, 6, 7), "f"), None, header), tmp_path / "a.nii"
        )
        ours = open_scans(tmp_path / "a.nii")[0].to_world(np.array([4, 5, 6]))
        if kind == "skewed" and sform_code and not qform_code:  # which ITK refuses
            theirs = (SFORMS[kind] @ [4, 5, 6, 1])[:3] * (1 if unit == "mm" else 1e-3)
        else:
            point = SimpleITK.ReadImage(tmp_path / "a.nii").TransformIndexToPhysicalPoint((4, 5, 6))
            theirs = np.multiply(point, [-1, -1, 1])
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, err_msg=f"{qform_code} {sform_code}")


def save_slices(folder, turns, thin_axis=2):
    images, labels = draw_scans(range(4))
    for number, (image, own) in enumerate(zip(images, labels, strict=True)):
        order = [*np.insert([0, 1], thin_axis, 2), 3]
        placed = affine(turns, [0.8, 0.9, 3], [3, 2 * number, -5])[:, order]
        for name, values in ((f"s{number}", image), (f"s{number}_seg", np.uint8(own))):
            (path := folder / ("labels" if "seg" in name else "scans")).mkdir(exist_ok=True)
            picture = nibabel.Nifti1Image(np.expand_dims(values, thin_axis), placed)
            nibabel.save(picture, path / f"{name}.nii.gz")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("turns", "thin_axis"),
    [([0, 90, 0], 2), ([0, 0, 90], 0), ([0, 25, 0], 2)],
    ids=["coronal", "sagittal", "tilted"],
)
def test_itk_warps_a_slice_by_our_vectors_as_we_do(tmp_path, turns, thin_axis):
    save_slices(tmp_path, turns, thin_axis)
    fit_atlas(tmp_path / "scans", iterations=2, draws=4, seed=0).save(tmp_path / "atlas")
    atlas = load_atlas(tmp_path / "atlas")
    np.testing.assert_allclose(sorted(atlas.space.voxel), [0.8, 0.9], rtol=1e-5)
    summary = write_registrations(
        tmp_path / "maps",
        atlas=atlas,
        images=tmp_path / "scans/s3*",
        carry=tmp_path / "labels",
        draws=4,
    )
    assert summary["pairs"][0]["carried"].endswith("s3_seg.nii.gz")

    def read(name):
        return SimpleITK.ReadImage(tmp_path / f"{name}.nii.gz", SimpleITK.sitkVectorFloat64)

    scan = SimpleITK.ReadImage(tmp_path / "scans/s3.nii.gz")
    template = SimpleITK.ReadImage(tmp_path / "atlas/template.nii.gz")
    forward, back = (
        SimpleITK.DisplacementFieldTransform(read(f"maps/s3_{name}"))
        for name in ("displacement", "inverse")
    )
    theirs = SimpleITK.GetArrayFromImage(SimpleITK.Resample(scan, template, forward))
    ours = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(tmp_path / "maps/s3_warped.nii.gz"))
    assert np.ptp(ours) > 0.5
    np.testing.assert_allclose(theirs, ours, atol=1e-3)
    middle = template.TransformContinuousIndexToPhysicalPoint(np.divide(template.GetSize(), 3))
    start = template.TransformIndexToPhysicalPoint(template.TransformPhysicalPointToIndex(middle))
    np.testing.assert_allclose(back.TransformPoint(forward.TransformPoint(start)), start, atol=0.1)


def test_a_slice_in_another_direction_does_not_belong(tmp_path):
    save_slices(tmp_path, [0, 90, 0])
    axial = nibabel.Nifti1Image(draw_scans([7])[0][0], np.diag([0.8, 0.9, 3, 1]))
    nibabel.save(axial, tmp_path / "scans/s7.nii")
    with pytest.raises(InputError, match=r"s7\.nii does not belong: it is a slice in another"):
        fit_atlas(tmp_path / "scans")
