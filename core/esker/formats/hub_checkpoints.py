"""Downloads a checkpoint from Hugging Face, into a cache of the hub's kind."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.utils.tqdm import tqdm

from .checkpoint import (
    PROCESSOR_FILES,
    SHARD_INDEX,
    SINGLE_SHARD,
    CheckpointImporter,
    read_config,
    shard_names,
)
from .checkpoint_tokenizer import TOKENIZER_FILES, tokenizer_metadata
from .converter import find_importer
from .disk import require_free_disk
from .download import RemoteFile
from .hub_cache import cached_checkpoint, checkpoint_cache
from .hub_requests import describe_file, explained
from .progress import Progress

_SMALL_FILES = (*TOKENIZER_FILES, *PROCESSOR_FILES, SHARD_INDEX, "hadamard_packing.json")


def fetch_checkpoint(
    repository: str,
    revision: str | None,
    files: list[str],
    importers: Sequence[CheckpointImporter],
    progress: Progress,
) -> Path:
    small = [name for name in _SMALL_FILES if name in files]
    if folder := cached_checkpoint(repository, revision, small):
        return folder
    [path] = _download(repository, ["config.json"], progress)
    config, folder = read_config(path), path.parent
    find_importer(config, importers)
    _download(repository, small, progress, revision=folder.name)
    # What those files bring to light should not cost the weights' download either.
    find_importer(config, importers)
    if vocabulary := config.integer("vocab_size", 0):
        tokenizer_metadata(folder, vocabulary)
    shards = [SINGLE_SHARD] if SINGLE_SHARD in files else shard_names(folder / SHARD_INDEX)
    _download(repository, shards, progress, revision=folder.name)
    return folder


def _download(
    repository: str, files: Sequence[str], progress: Progress, revision: str | None = None
) -> list[Path]:
    cache = checkpoint_cache()
    get = partial(hf_hub_download, repository, revision=revision, cache_dir=cache)
    with explained(repository):
        planned: list[Any] = [get(file, dry_run=True) for file in files]
        needed = sum(each.file_size or 0 for each in planned if each.will_download)
        require_free_disk(cache / repository, needed)
        paths = []
        for file, plan in zip(files, planned, strict=True):
            paths.append(Path(get(file, tqdm_class=_bar(file, progress))))
            if plan.will_download and file.endswith(".safetensors"):
                _verify(paths[-1], describe_file(repository, revision, file), progress)
        return paths


def _verify(cached: Path, remote: RemoteFile, progress: Progress) -> None:
    with cached.open("rb") as file:
        sound = remote.matches(file, 0, progress)
    if not sound:
        cached.resolve().unlink()  # the cache links to its files where it can
        cached.unlink(missing_ok=True)
        raise remote.damaged()


def _bar(file: str, progress: Progress) -> type[tqdm]:
    class Bar(tqdm):
        """The hub reports to a tqdm bar. This one draws nothing, and passes the count on."""

        received = 0

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            progress(f"Downloading {file}", int(max(self.n, self.received)), int(self.total or 0))

        # Xet storage counts bytes received apart from bytes written, and without these two methods
        # would do so on a second bar.
        def update_transfer(self, n: int) -> None:
            self.received += n
            self.update(0)

        def set_transfer_postfix_str(self, *args: Any, **options: Any) -> None:
            pass

    return Bar
