import os
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def shared_process_settings(tmp_path_factory):
    """Subprocesses and notebooks share compiled code, but not with the user's cache."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("compiled"))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with threadpool_limits(1, user_api="blas"):  # the workers already fill the cores
        yield


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder
