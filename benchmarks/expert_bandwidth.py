"""How fast the CPU's expert kernels read weights from RAM, as a share of the RAM's bandwidth."""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass, replace

import numpy as np

from esker.api.devices import DeviceChoice, open_device
from esker.device import Device, DeviceOptions
from esker.device.bandwidth import measure_ram_bandwidth
from esker.errors import EskerError
from esker.host import map_zeros, usable_cores
from esker.tensor import EXPERTS, WORKSPACE, Bindings, ExpertBank, Program, Tensor, Weight, ops
from esker_conformance.weights import TYPES, random_weight

from .workloads import MIB

GOAL = 0.7
LAYER_EXPERTS = 512


@dataclass(frozen=True)
class Shape:
    hidden: int
    width: int


FLASH_NEXT, QWEN3 = Shape(2560, 640), Shape(2048, 768)


def random_bank(type_name: str, nbytes: int, top_k: int) -> ExpertBank:
    """In huge pages, as a card's misses are. The experts are copies of one, each in its own RAM."""
    shape = QWEN3 if FLASH_NEXT.width % TYPES[type_name].block_size else FLASH_NEXT
    rng = np.random.default_rng(0)
    up = random_weight(rng, type_name, shape.width, shape.hidden)
    down = random_weight(rng, type_name, shape.hidden, shape.width)
    count = max(top_k, nbytes // (3 * up.nbytes))

    def repeated(one: Weight) -> Weight:
        data = map_zeros(count * one.nbytes).reshape(count, *one.data.shape)
        data[:] = one.data
        return replace(one, shape=(count, *one.shape), data=data)

    return ExpertBank(repeated(up), repeated(up), repeated(down), top_k)


def read_speed(cpu: Device, bank: ExpertBank) -> float:
    """Bytes per second over one pass through the bank, `top_k` experts at a call, for one row.

    The op sees a layer's worth of the experts at a time, as in a model.
    """
    rng, count = np.random.default_rng(0), min(bank.count, max(LAYER_EXPERTS, bank.top_k))
    gate, up, down = (
        replace(part, shape=(count, *part.shape[1:]), data=part.data[:count]) for part in bank.parts
    )
    layer = ExpertBank(gate, up, down, bank.top_k)
    x, ids = Tensor(bank.hidden), Tensor(bank.top_k, np.int32)
    op = ops.ExpertRows(x, ids, layer, Tensor(bank.top_k * bank.hidden))
    program, chosen = Program((op,), rows=1), np.zeros(bank.top_k, np.int32)
    table = layer.host_addresses()
    arrays: dict[object, np.ndarray] = {
        x: rng.standard_normal(bank.hidden, np.float32),
        ids: chosen,
        op.out: np.zeros(op.out.width, np.float32),
        EXPERTS.name: table,
        WORKSPACE.name: map_zeros(cpu.workspace(program)),
    }
    executable = cpu.compile(program, Bindings({key: a.ctypes.data for key, a in arrays.items()}))
    tables = np.resize(bank.host_addresses(), (bank.count // count, *table.shape))
    calls = np.resize(rng.permutation(count), (count // bank.top_k, bank.top_k))
    started = time.perf_counter()
    for table[:] in tables:
        for chosen[:] in calls:
            executable.launch(1, 0)
    seconds = time.perf_counter() - started
    return len(tables) * calls.size * sum(part.nbytes for part in layer.parts) / count / seconds


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.expert_bandwidth", description=__doc__)
    add = parser.add_argument
    add("--types", nargs="+", choices=TYPES, default=["Q2_0", "Q4_K"], metavar="TYPE")
    add("--threads", type=positive, default=min(8, usable_cores()))
    add("--size", type=positive, default=4096, metavar="MiB", help="of weights: far more than L3")
    add("--misses", type=positive, default=3, help="experts in one call")
    add("--repeats", type=positive, default=5, help="rounds to take the median of")
    add("--isa", help="an instruction set other than the fastest")
    args = parser.parse_args(arguments)

    options = DeviceOptions(args.threads, {"isa": args.isa} if args.isa else {})
    with open_device(DeviceChoice("cpu"), options) as cpu:
        print(f"{cpu.info.name} ({cpu.info.driver}), {args.threads} threads")
        for name in args.types:
            bank = random_bank(name, args.size * MIB, args.misses)
            rounds = [
                (read_speed(cpu, bank), measure_ram_bandwidth(args.threads, args.size * MIB))
                for _ in range(args.repeats)
            ]
            speed, ram = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{name:8}{speed / 1e9:6.1f} GB/s of the RAM's {ram / 1e9:.1f}: {speed / ram:.0%},"
                f" {'under' if speed < GOAL * ram else 'at or over'} the goal of {GOAL:.0%}"
            )


if __name__ == "__main__":
    try:
        main()
    except EskerError as error:
        sys.exit(f"error: {error}")
