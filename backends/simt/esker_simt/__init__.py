"""The GPU kit: portable kernels, and the lowering of Programs to them."""

from .binaries import cached_binary, source_hash
from .device import ROW_BUCKETS, SimtDevice
from .launch import KERNELS, Address, Launch, Order, Override, Rewrite, Source, Tiling
from .lowering import catalogue

__all__ = [
    "KERNELS",
    "ROW_BUCKETS",
    "Address",
    "Launch",
    "Order",
    "Override",
    "Rewrite",
    "SimtDevice",
    "Source",
    "Tiling",
    "cached_binary",
    "catalogue",
    "source_hash",
]
