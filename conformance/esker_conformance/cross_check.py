"""Checks a case that is too large for the float64 references against the CPU backend."""

import numpy as np

from esker.device import Device, ReferenceDevice
from esker.tensor import WINDOW_ROWS

from .case import Case, Results
from .guarded import bytes_of
from .journal import journal

_SAMPLE_ROWS = 12


def cross_check(case: Case, device: Device, cpu: Device) -> None:
    """Two devices may stray in opposite ways, so where they differ the reference decides."""
    outputs, blocks = actual = case.run(device)
    if case.rows > WINDOW_ROWS + _SAMPLE_ROWS and _rows_stand_alone(case, actual):
        for output in outputs:
            assert np.isfinite(output).all(), f"{case.op} left a value unwritten, or NaN"
        rows = np.linspace(0, case.rows - 1, _SAMPLE_ROWS, dtype=int).tolist()
        case, actual = case.of_rows(rows), ([output[rows] for output in outputs], blocks)
    tolerance = device.info.tolerance(case.op)
    if cpu.supports(case.op) and not _is_same_code(device, cpu):
        try:
            return case.compare(_widened(actual), _widened(case.run(cpu)), tolerance)
        except AssertionError:
            journal.forget_error(case.op)
    return case.compare(
        _widened(actual), _widened(case.run(ReferenceDevice(device.info.precision))), tolerance
    )


def _widened(results: Results) -> Results:
    """A lone sum may come out near 0 by chance, so it is judged against its usual size of 1."""
    outputs, blocks = results
    return [
        np.pad(each, [(0, 0), (0, 1)], constant_values=1) if each.shape[1] == 1 else each
        for each in outputs
    ], blocks


def _rows_stand_alone(case: Case, results: Results) -> bool:
    given = [block for table in case.tables.values() for block in table if block is not None]
    pairs = zip(given, results[1], strict=True)
    changes_state = any(not np.array_equal(bytes_of(a), bytes_of(b)) for a, b in pairs)
    return bool(results[0]) and not (changes_state or case.op.recurrent or case.op.per_output)


def _is_same_code(device: Device, cpu: Device) -> bool:
    return (device.info.backend, device.info.driver) == (cpu.info.backend, cpu.info.driver)
