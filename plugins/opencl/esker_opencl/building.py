"""What an OpenCL compiler is given for one of the kit's sources."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from esker_simt import KERNELS, Source

from .dialect import OWN_KERNELS, Dialect
from .local_shuffles import with_exchange


@contextmanager
def compiler_input(source: Source, dialect: Dialect) -> Iterator[tuple[str, str]]:
    """The text and the options. Headers may last only as long as the block."""

    def given(folder: Path) -> tuple[str, str]:
        includes = [f'-I "{each}"' for each in (folder, OWN_KERNELS)]
        text = (folder / source.file).read_text(encoding="utf-8")
        return text, " ".join([*dialect.flags, *source.flags, *includes])

    if dialect.shuffles != "local":
        yield given(KERNELS)
        return
    files = [file for file in source.files(OWN_KERNELS) if file.is_relative_to(KERNELS)]
    texts = with_exchange(file.read_text(encoding="utf-8") for file in files)
    with tempfile.TemporaryDirectory() as folder:
        for file, text in zip(files, texts, strict=True):
            copy = folder / file.relative_to(KERNELS)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text, encoding="utf-8")
        yield given(Path(folder))
