"""What the kit asks of a driver: kernels to build, and launches of them."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

KERNELS = Path(__file__).with_name("kernels")

_INCLUDE = re.compile(r'^#include (?:"(.+?)"|DECODER\((\w+)\)|(\w+)$)', re.MULTILINE)


class Address(int):
    """A pointer argument. Other integers are int32, and floats are float32."""


NULL = Address(0)


@dataclass(frozen=True)
class Source:
    """A file of kernels, specialised by the preprocessor. A vendor's has an absolute path."""

    file: str
    defines: tuple[tuple[str, object], ...] = ()

    @classmethod
    def of(cls, file: str, **defines: object) -> "Source":
        return cls(file, tuple(defines.items()))

    @cached_property
    def path(self) -> Path:
        return KERNELS / self.file

    @property
    def flags(self) -> list[str]:
        return [f"-D{name}={value}" for name, value in self.defines]

    def files(self, vendor: Path) -> list[Path]:
        """It and all that it may include, from the kit or from the vendor's folder."""
        found, defines = [self.path], dict(self.defines)
        for file in found:
            for name, of_type, macro in _INCLUDE.findall(file.read_text(encoding="utf-8")):
                named = str(defines[macro]).strip('"') if macro else name
                header = named or f"types/{defines.get(of_type)}.h"
                places = (folder / header for folder in (file.parent, KERNELS, vendor))
                found += [path for path in places if path.is_file() and path not in found][:1]
        return found

    def digest(self, vendor: Path) -> str:
        """Changes with its flags and with any of its files, and with nothing else."""
        contents = [file.read_bytes() for file in self.files(vendor)]
        return hashlib.sha256(repr((self.flags, contents)).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Tiling:
    """A file's kernels, with the work and the threads of one block."""

    source: Source
    tile: int
    threads: int


Override = Callable[[Tiling], Tiling | None]
"""Given the kit's, a vendor's kernels of the same names and arguments, or None to decline."""


class Order(Enum):
    """What a launch must follow. Running them one after the other is always right."""

    NEXT = auto()
    """All before it, but for those in the background."""
    BESIDE_LAST = auto()
    """The same as the launch before it."""
    BACKGROUND = auto()
    """All before it. Later ones need not wait for it."""
    AFTER_ALL = auto()


@dataclass(frozen=True)
class Launch:
    source: Source
    name: str
    blocks: tuple[int, int]
    threads: int
    arguments: tuple[Address | int | float, ...]
    order: Order = Order.NEXT
    shared_bytes: int = 0
    """Beyond what the kernel declares. The kit's own ask for none."""


Rewrite = Callable[[Launch], Launch | None]
"""Given the kit's, a launch of a vendor's kernel that does the same, or None to decline."""
