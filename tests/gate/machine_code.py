"""Builds one source as the card's backend would, and counts what its kernels are made of.

A compiler may crash, so this runs as a child: the target is its argument, and it turns each line
of its input, a source, into a line of its output.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from esker.errors import DeviceError
from esker_simt import Source, cached_binary

from .targets import BY_NAME
from .toolchains import prefix

_TOOL_SECONDS = 600


class Counts(NamedTuple):
    instructions: int
    spilled: int
    """Bytes of a thread's values that lie in memory, for want of registers."""
    doubles: int
    dots: int
    read_only_loads: int
    """On AMD's cards, those known not to be of shared memory. Intel's have no such kind."""
    other_loads: int


def _tool(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=_TOOL_SECONDS, **options)
    if done.returncode:
        raise DeviceError(" ".join(f"{command[0]} failed: {done.stdout} {done.stderr}".split()))
    return done.stdout


def _counts(instructions, spilled, *patterns):
    found = (sum(bool(re.match(pattern, each)) for each in instructions) for pattern in patterns)
    return Counts(len(instructions), spilled, *found)


def _sections(start, listing):
    """(kernel, its text)."""
    parts = re.split(start, listing, flags=re.MULTILINE)
    return zip(parts[1::2], parts[2::2], strict=True)


def _nvidia(source, target, folder):
    from esker_cuda.compiler import build_cubin

    cubin = folder / "code"
    # CuPy takes the last byte for the end of a string.
    cubin.write_bytes(build_cubin(source, int(target.name.removeprefix("sm_"))) + b"\0")
    listing = _tool(prefix("nvdisasm") / "bin/nvdisasm", "--print-code", cubin)
    for kernel, text in _sections(r"^\.text\.esker_(\w+):", listing):
        names = re.findall(r"/\*[0-9a-f]+\*/[\s{]+(?:@\S+ )?(?!NOP)([A-Z][\w.]*)", text)
        stores = [re.search(r"\.(64|128)|$", name)[1] for name in names if name.startswith("STL")]
        read_only = r"LDG.*\.(CONSTANT|CI)\b"
        yield (
            kernel,
            _counts(
                names,
                sum(int(bits or 32) // 8 for bits in stores),
                r"D(ADD|MUL|FMA|SETP|MNMX)|.*\.F64",
                r"IDP|IMMA",
                read_only,
                rf"(?!{read_only})LDG?\b",
            ),
        )


def _amd(source, target, folder):
    from esker_hip.compiler import Compiler
    from esker_hip.runtime import load_runtime

    code = folder / "code"
    code.write_bytes(Compiler(load_runtime(), target.name, target.lanes).build(source))
    notes = _tool(prefix("llvm") / "bin/llvm-readelf", "--notes", code)
    private = dict(re.findall(r"\.name: +esker_(\w+)\s+\.private_segment_fixed_size: (\d+)", notes))
    listing = _tool(prefix("llvm") / "bin/llvm-objdump", "--disassemble", code)
    for kernel, text in _sections(r"^\w+ <esker_(\w+)>:", listing):
        names = re.findall(r"^\t(?!s_nop|s_code_end)([a-z]\w+)", text, re.MULTILINE)
        patterns = r"v_\w*_f64", r"v_dot4", r"global_load", r"flat_load"
        yield kernel, _counts(names, int(private[kernel]), *patterns)


def _intel(source, target, folder):
    from esker_opencl.building import compiler_input
    from esker_opencl.dialect import Dialect

    dumps = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": str(folder / "dump")}
    with compiler_input(source, Dialect(target.lanes, "sub_groups", "plain")) as (text, options):
        (folder / "source.cl").write_text(text)
        command = "compile", "-file", "source.cl", "-device", target.name, "-options", options
        _tool("ocloc", *command, cwd=folder, env=os.environ | dumps)
    # A kernel that spills is built again, with its loops rolled up, into a file with one more part
    # to its name. That hides the spill, but not its cost.
    for path in sorted(folder.glob("dump/*.asm")):
        if not re.fullmatch(r"OCL_[^_]+_simd\d+_entry_\d+", path.stem):
            continue
        for kernel, text in _sections(r"^//\.kernel esker_(\w+)", path.read_text()):
            lines = re.findall(r"^(?:\(\S+\))?\s+(?!sync|nop|illegal)([a-z].*)", text, re.MULTILINE)
            of_warp = re.findall(r"^//\.spill size (\d+)", text, re.MULTILINE)
            kept = path.stem[path.stem.index("_simd") :]
            tokens = next(folder.glob(f"dump/*{kept}.cos")).read_text()
            arrays = re.findall(r"PerThreadPrivateMemorySize= *(\d+)", tokens)
            spilled = -(-sum(map(int, of_warp)) // target.lanes) + sum(map(int, arrays))
            yield kernel, _counts(lines, spilled, r".*:df\b", "dp4a", "(?!)", "(?!)")


def _dialect_folder(vendor):
    if vendor == "nvidia":
        from esker_cuda.compiler import OWN_KERNELS
    elif vendor == "amd":
        from esker_hip.compiler import OWN_KERNELS
    else:
        from esker_opencl.dialect import OWN_KERNELS
    return OWN_KERNELS


def measure(source, target):
    def count():
        read = {"nvidia": _nvidia, "amd": _amd, "intel": _intel}[target.vendor]
        with tempfile.TemporaryDirectory() as folder:
            return json.dumps(dict(read(source, target, Path(folder)))).encode()

    # The backend's own Python sets the compiler's flags.
    kernels = _dialect_folder(target.vendor)
    builders = [kernels.with_name(f"{name}.py") for name in ("compiler", "dialect", "building")]
    scripts = [Path(__file__), Path(__file__).with_name("toolchains.py"), *builders]
    key = target, source.digest(kernels), [path.read_bytes() for path in scripts if path.exists()]
    return json.loads(cached_binary(key, count))


if __name__ == "__main__":
    for line in sys.stdin:
        file, defines = json.loads(line)
        try:
            answer = {"kernels": measure(Source.of(file, **defines), BY_NAME[sys.argv[1]])}
        except DeviceError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)
