"""Masks, label maps and rows of a table go to their own subject, or are refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from grenander.workflow import InputError, fit_atlas, read_labels
from grenander.workflow.io.pairing import by_subject
from grenander.workflow.io.scans import companions, open_scans

NAMINGS = [
    ("scans/s{}.nii.gz", "labels/s{}_seg.nii.gz"),
    ("image_{}.png", "label_{:03}.png"),
    ("case_{}_0000.nii.gz", "case_{}.nii.gz"),
    ("Subj{}-T1.nii", "subj{}_hippocampus_left.nii"),
    ("sub-{0}/anat/sub-{0}_ses-1_T1w.nii.gz", "derivatives/sub-{}_desc-brain_mask.nii.gz"),
    ("data/p{}/t1.nii", "data/p{}/aseg.nii"),
    ("data/p{}/t1.nii", "masks/p{}_mask.nii"),
    ("scans/s{}.nii.gz", "s{}"),
]


@given(
    st.sampled_from(NAMINGS), st.lists(st.integers(0, 120), min_size=3, unique=True), st.randoms()
)
def test_files_pair_by_subject_in_any_order(naming, subjects, random):
    shuffled = random.sample(subjects, len(subjects))
    scans = [naming[0].format(subject) for subject in subjects[1:]]  # one label map is spare
    others = [naming[1].format(subject) for subject in shuffled]
    assert [shuffled[index] for index in by_subject(scans, others, "labels")] == subjects[1:]


@given(st.sampled_from(NAMINGS), st.lists(st.integers(0, 120), min_size=3, unique=True))
def test_a_scan_never_gets_another_subjects(naming, subjects):
    scans = [naming[0].format(subject) for subject in subjects[1:]]
    with pytest.raises(InputError, match="cannot be paired"):
        by_subject(
            scans, [naming[1].format(subject) for subject in subjects[:-1]], "labels", listed=True
        )


@pytest.mark.parametrize(
    ("scans", "others", "cause"),
    [
        ("s1.nii s2.nii", "s1_seg.nii s1_mask.nii s2_seg.nii", "both s1_seg.nii and s1_mask.nii"),
        ("s1.nii", "s2_seg.nii", "none of the labels is named for s1.nii"),
        ("s1_v1.nii s1_v2.nii", "s2_v1_seg.nii s2_v2_seg.nii", "none of"),
        ("sub-1_ses-1.nii sub-1_ses-2.nii", "sub-1_dseg.nii", "and another scan"),
        ("ann.png bob.png", "left.png right.png", "none of"),
    ],
)
def test_a_doubtful_pairing_is_refused(scans, others, cause):
    with pytest.raises(InputError, match=cause):
        by_subject(scans.split(), others.split(), "labels")


def test_files_that_are_listed_with_unrelated_names_keep_their_order():
    assert by_subject(["ann.png", "bob.png"], ["y.png", "x.png"], "masks", listed=True) == [0, 1]


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("scans", "masks"):
        (tmp_path / name).mkdir()
    for subject in (1, 2, 10, 11):
        picture = Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8))
        picture.save(tmp_path / f"scans/s{subject}.jpg")
        Image.new("L", (8, 8), subject).save(tmp_path / f"masks/s{subject}_mask.png")
    return tmp_path


def test_masks_in_a_folder_go_to_their_scans(folder):
    scans = open_scans(folder / "scans")
    found = companions(folder / "masks", "masks", scans, shared=True)
    assert [mask.read().max() for mask in found] == [1, 10, 11, 2]
    assert len(companions(folder / "masks/s1_mask.png", "masks", scans, shared=True)) == 4
    with pytest.raises(InputError, match=r"none of the masks is named for .*s10"):
        companions(folder / "masks/s1_*", "masks", scans, shared=True)
    with pytest.raises(InputError, match="10 comes before 2"):
        companions(np.ones((4, 8, 8)), "masks", scans)


def test_rows_go_to_their_files(folder):
    files = [scan.name for scan in open_scans(folder / "scans")]
    for heading, form in (("file", "s{}.jpg"), ("Subject ID", "S{:02}"), ("which", "s{}")):
        rows = [f"{form.format(subject)},{subject}" for subject in (11, 2, 7, 1, 10)]
        (folder / "l.csv").write_text("\n".join([f"{heading},label", *rows]))
        assert read_labels(folder / "l.csv", 4, files).tolist() == [1, 10, 11, 2]
    (folder / "l.csv").write_text("1\n2\n10\n11\n")
    with pytest.raises(InputError, match="10 comes before 2"):
        fit_atlas(folder / "scans", folder / "l.csv")


@pytest.mark.slow
def test_the_summary_lists_the_pairs(folder):
    (folder / "l.csv").write_text("file,label\ns2.jpg,b\ns1.jpg,a\ns11.jpg,b\ns10.jpg,a\n")
    options = {"iterations": 2, "draws": 4, "seed": 0}
    atlas = fit_atlas(folder / "scans", folder / "l.csv", components=1, **options)
    atlas.save(folder / "atlas")
    pairs = type(atlas).load(folder / "atlas").summary()["pairs"]
    assert pairs[3] == {"scan": str(folder / "scans/s2.jpg"), "label": "b"}
    pairs = fit_atlas(folder / "scans", mask=folder / "masks", **options).summary()["pairs"]
    assert pairs[3]["mask"] == str(folder / "masks/s2_mask.png")
