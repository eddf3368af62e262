"""Where CUDA's own kernels lie."""

from pathlib import Path

from esker_simt import Source

OWN_KERNELS = Path(__file__).with_name("kernels")


def own_source(portable: Source, **more_defines: object) -> Source:
    """The file that stands in for the kit's."""
    file = OWN_KERNELS / portable.path.with_suffix(".cu").name
    return Source.of(str(file), **dict(portable.defines), **more_defines)
