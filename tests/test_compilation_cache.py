"""The command line's cache of compiled code heals, and stays within its size."""

import os
import subprocess
import sys
from compression import zstd

import pytest

from grenander.workflow import compilation_cache

SCRIPT = """
from grenander.workflow.compilation_cache import compilation_cache
with compilation_cache():
    import jax
    jax.config.update("jax_raise_persistent_cache_errors", True)
    print(jax.jit(lambda x: x + 1)(1), jax.jit(lambda x: x * 3)(2), jax.jit(abs)(-5))
"""


@pytest.mark.slow
def test_damaged_entries_are_compiled_again_and_whole_ones_are_kept(tmp_path):
    def run():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        assert (
            subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment) == b"2 6 5\n"
        )

    run()
    short, changed, whole = sorted(tmp_path.glob("*-cache"))
    short.write_bytes(short.read_bytes()[:100])
    changed.write_bytes(zstd.compress(b"\0" * 999))
    written = whole.stat().st_mtime_ns
    run()
    assert whole.stat().st_mtime_ns == written
    assert all(len(zstd.decompress(entry.read_bytes())) > 999 for entry in (short, changed))


@pytest.mark.parametrize(("evict", "kept"), [(True, [3, 4]), (False, [0, 1, 2, 3, 4])])
def test_the_oldest_entries_go_when_it_is_full(tmp_path, monkeypatch, evict, kept):
    monkeypatch.setattr(compilation_cache, "MAX_BYTES", 2500)
    for age in range(5):
        (entry := tmp_path / f"{age}-cache").write_bytes(zstd.compress(os.urandom(1000)))
        os.utime(entry, (age, age))
    (tmp_path / "half-cache").write_bytes(entry.read_bytes()[:99])
    compilation_cache.tidy(tmp_path, evict=evict)
    assert sorted(path.name for path in tmp_path.glob("*-cache")) == [f"{n}-cache" for n in kept]
