"""A conversation on disk: NumPy arrays in a ZIP file, which has a checksum for each.

`header` is JSON, `tokens` is int32, and `POSITION/PART` holds bytes of state, where POSITION is
`end` or a checkpoint's. Pages are stored once, under `end`.
"""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import EskerError
from ..host import replacing
from .conversation import Conversation, Outline
from .layout import Parts, SavedSequence

VERSION = 1
_KIND = "esker conversation"


def write_conversation(path: Path, conversation: Conversation, model: str) -> int:
    """Whole or not at all, and for the user's eyes alone. Gives its size, or raises OSError."""
    outline = conversation.outline
    groups = {"end": conversation.state.parts} | {
        str(position): parts for position, parts in conversation.checkpoints.items()
    }
    header = {
        "kind": _KIND,
        "version": VERSION,
        "model": model,
        "lasting": outline.lasting,
        "checkpoints": outline.checkpoints,
        "exact_cuts": outline.exact_cuts,
        "parts": {group: list(parts) for group, parts in groups.items()},
    }
    arrays: dict[str, NDArray[Any]] = {"tokens": outline.tokens}
    arrays |= {f"{g}/{name}": part for g, parts in groups.items() for name, part in parts.items()}
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as partial, partial.open("wb") as file:
        partial.chmod(0o600)
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("header", json.dumps(header))
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.ascontiguousarray(array))
        file.flush()
        os.fsync(file.fileno())
        return file.tell()


def read_outline(path: Path, model: str) -> Outline:
    with _opened(path, model) as (archive, header):
        return _outline(archive, header)


def read_conversation(path: Path, model: str) -> Conversation:
    with _opened(path, model) as (archive, header):

        def parts(group: object) -> Parts:
            return {n: _array(archive, f"{group}/{n}") for n in header["parts"][str(group)]}

        outline = _outline(archive, header)
        checkpoints = {position: parts(position) for position in outline.checkpoints or ()}
        return Conversation(outline, SavedSequence(len(outline.tokens), parts("end")), checkpoints)


@contextmanager
def _opened(path: Path, model: str) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    try:
        with zipfile.ZipFile(path) as archive:
            header = json.loads(archive.read("header"))
            if header["kind"] != _KIND:
                raise ValueError
            if header["version"] != VERSION:
                raise EskerError(f"{path.name} was saved by a newer esker. Update this one.")
            if header["model"] != model:
                raise EskerError(
                    f"{path.name} was saved with another model, or with another --kv, --yarn,"
                    " --activations, --indexer-budget, --control-vector or --route-resident."
                    " Start with the same ones."
                )
            yield archive, header
    except EskerError:
        raise
    except FileNotFoundError:
        raise EskerError(f"No conversation is saved as {path.name}. Check the name.") from None
    except PermissionError:
        raise EskerError(f"{path.name} may not be read. Check its owner.") from None
    except Exception as error:  # zipfile has half a dozen kinds for damage
        raise EskerError(f"{path.name} is damaged, or is no conversation. Save it anew.") from error


def _outline(archive: zipfile.ZipFile, header: dict[str, Any]) -> Outline:
    checkpoints = header["checkpoints"]
    return Outline(
        _array(archive, "tokens"),
        header["lasting"],
        None if checkpoints is None else tuple(checkpoints),
        tuple(header["exact_cuts"]),
    )


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as member:
        array: NDArray[Any] = np.lib.format.read_array(member)
        if member.read(1):  # only reading to the end checks the checksum
            raise ValueError
        return array
