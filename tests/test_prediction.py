import numpy as np
import pytest

from grenander.inference import prediction


def test_held_out_comparison_sums_the_log_likelihoods():
    good, bad = np.random.default_rng(0).normal([[-900], [-950]], 5, (2, 30))
    elpds = {"bad": prediction.held_out_elpd(bad), "good": prediction.held_out_elpd(good)}
    table = prediction.compare(elpds)
    assert table["elpd"].to_dict() == pytest.approx({"good": good.sum(), "bad": bad.sum()})
    assert table["dse"]["bad"] == pytest.approx(np.sqrt(30 * np.var(good - bad)), rel=0.05)
