"""Has a C compiler compare esker_hip's declarations with HIP's own headers.

usage: check_headers.py INCLUDE...    (folders that hold hip/, such as /opt/rocm/include)
"""

import re
import subprocess
import sys

from esker_hip.declarations import FUNCTIONS, TYPES, declared

PROPERTIES = "hipDeviceProp_tR0600"


def claims():
    ffi = declared()
    constants = ffi.dlopen(None)
    for name in re.findall(r"(\w+)(?: = | 0x)", TYPES):
        yield f"{name} == {getattr(constants, name)}"
    for name in ffi.list_types()[0]:
        yield f"sizeof({name}) == {ffi.sizeof(name)}"
    for name, field in ffi.typeof(PROPERTIES).fields:
        if not name.startswith("gap"):
            yield f"offsetof({PROPERTIES}, {name}) == {field.offset}"
            yield f"sizeof((({PROPERTIES}*)0)->{name}) == {ffi.sizeof(field.type)}"


def main(folders):
    # Naming a function first shows that the header has it. C refuses to declare it differently.
    names = re.findall(r"(hip\w+)\(", FUNCTIONS)
    checks = [f"sizeof(&{name})" for name in names] + list(claims())
    lines = [f"#include <{name}.h>" for name in ("stddef", "hip/hip_runtime_api", "hip/hiprtc")]
    lines += [f'_Static_assert({check}, "{check}");' for check in checks]
    command = ["cc", "-fsyntax-only", "-w", "-D__HIP_PLATFORM_AMD__", "-xc", "-"]
    command += ["-Dconst="]  # ROCm 7 added some, which changes no call
    command += [f"-I{folder}" for folder in folders]
    subprocess.run(command, input="\n".join([*lines, FUNCTIONS]), text=True, check=True, timeout=60)
    print(f"{len(names)} functions and {len(checks) - len(names)} values and layouts agree")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
