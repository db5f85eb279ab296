"""The folder where the command line keeps compiled code: of bounded size, and free of damage.

JAX never replaces an entry that it cannot read, and keeps no checksum of one that it can.
"""

import json
import os
import warnings
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_BYTES = 250_000_000
_CHECKSUMS = "checksums.json"


def _decompresses(content: bytes) -> bool:
    try:
        return bool(zstd.decompress(content))
    except zstd.ZstdError:
        return False


def tidy(folder: Path, *, evict: bool) -> None:
    """Deletes the damaged among the newest `MAX_BYTES` of entries, and may `evict` the rest."""
    known, checksums, size = {}, {}, 0
    with suppress(OSError, ValueError, TypeError):
        known = dict(json.loads((folder / _CHECKSUMS).read_bytes()))
    with suppress(OSError):  # it may be read-only, or another process may be tidying it
        entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            size += status.st_size
            if size > MAX_BYTES:
                if evict:
                    entry.unlink(missing_ok=True)
                continue
            checksum = zlib.crc32(content := entry.read_bytes())
            earlier = known.get(entry.name)
            is_whole = _decompresses(content) if earlier is None else earlier == checksum
            if is_whole:
                checksums[entry.name] = checksum
            else:
                entry.unlink(missing_ok=True)
        if checksums != known:
            (folder / _CHECKSUMS).write_text(json.dumps(checksums))


@contextmanager
def compilation_cache() -> Iterator[None]:
    """Before JAX is imported. A folder that the user chose may hold others' entries, which stay."""
    own = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grenander"
    folder = Path(os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(own)))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Without its cache, on a full disk say, a job is only slower.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    tidy(folder, evict=folder == own)
    yield
    tidy(folder, evict=folder == own)
