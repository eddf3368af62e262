"""Writes synthetic files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...errors import EskerError
from ...host import storage_root
from ..disk import alone_in, require_free_disk
from ..gguf_writer import StreamedWeight, write_gguf
from ..progress import Progress, silent
from .builds import TABLE, Build, Cuts, Entry
from .values import Bytes, RandomWeights

_VERSION = 1
"""Of what is written. A kept file of another version is written again."""
_SMALL_TABLE = Cuts(table_rows=4_000_000)


def write_synthetic(
    path: Path, build: Build, cuts: Cuts, progress: Progress = silent, seed: int = 0
) -> None:
    """`path` appears whole or not at all."""
    metadata, entries = build.metadata(cuts), build.tensors(cuts)
    holes = {TABLE} if cuts.table_as_hole else set()
    done, total = 0, sum(entry.nbytes for entry in entries if entry.name not in holes)
    random = RandomWeights(seed)

    def chunks(entry: Entry) -> Iterator[Bytes]:
        nonlocal done
        for chunk in random.chunks(entry):
            yield chunk
            done += chunk.nbytes
            progress(f"Writing random weights for {build}", done, total)

    require_free_disk(path, total)
    weights = [StreamedWeight(*e, None if e.name in holes else chunks(e)) for e in entries]
    write_gguf(path, metadata, weights)


@contextmanager
def temporary_file(build: Build, keep: bool, progress: Progress = silent) -> Iterator[Path]:
    """At full size but for the n-gram table. It goes afterwards, unless it is or was to be kept."""
    home = storage_root() / "models" / "synthetic"
    kept = home / f"{build.architecture}-{build.quant}-v{_VERSION}.gguf"
    # Under this name, the next run clears it away if this one is killed.
    passing = home / ".partial-bench" / kept.name
    try:
        with alone_in(home, progress):
            path = kept if keep or kept.is_file() else passing
            try:
                if not path.is_file():
                    write_synthetic(path, build, _SMALL_TABLE, progress)
                yield path
            finally:
                shutil.rmtree(passing.parent, ignore_errors=True)
    except OSError as error:
        raise EskerError(
            f"{home} could not be used ({error}). Set ESKER_HOME to a writable folder with room."
        ) from error
