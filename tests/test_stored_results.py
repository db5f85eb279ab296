"""Results written in each released format open whole, and say what they said then."""

from pathlib import Path

import numpy as np
import pytest
from simulated_images import draw_shapes

from grenander.workflow import Atlas, Comparison

STORED = Path(__file__).parent / "stored"


def test_an_atlas_of_format_1():
    atlas = Atlas.load(STORED / "atlas-1.nc")
    assert atlas.classify(draw_shapes(5, [0, 1, 1, 0]))["label"].tolist() == [
        "ring",
        "dots",
        "dots",
        "ring",
    ]
    # The stored picture was drawn by the code that wrote the file.
    np.testing.assert_allclose(atlas.render(1, np.zeros(10)), atlas.templates[1], atol=1e-5)
    assert "2 templates" in atlas.report()


def test_a_comparison_of_format_1():
    comparison = Comparison.load(STORED / "comparison-1.nc")
    assert [one["name"] for one in comparison.summary()["hypotheses"]] == ["crack", "no cut"]
    assert comparison.curves("crack")[0] == pytest.approx(np.array([[-1, 4.3], [6.2, 5.4]]))
    assert "Ranking" in comparison.report()
