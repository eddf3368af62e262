"""Runs the kernels beside this file. As a program it runs one function, to be traced."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from esker.device import DeviceOptions
from esker.device.session import Session
from esker_simt import Address, Launch, Source
from esker_sycl.device import SyclDevice
from esker_sycl.discovery import usable_devices

SOURCE = Source(str(Path(__file__).with_name("probes.c")))
COUNT = 64


def open_session(kind="processor", **settings):
    """As a "card", the processor's driver takes the paths that a card's would."""
    found = replace(usable_devices()[-1], kind=kind)
    return Session(SyclDevice(found, 0, DeviceOptions(1, settings)))


def on_device(session, array):
    address = session.allocate(array.nbytes)
    session.write(address, array)
    return Address(address)


def prepare(session, names, *arguments, graph=False):
    launches = [Launch(SOURCE, name, (1, 1), COUNT, arguments) for name in names]
    return session.device.prepare(launches, graph)


def combine(session, kernel, *arrays):
    """The kernel leaves its result in the last array."""
    addresses = [on_device(session, array) for array in arrays]
    prepare(session, [kernel], *addresses)()
    return session.read(addresses[-1], arrays[-1].dtype, COUNT)


def count_through_a_table(kind, graphs):
    """Three replays of a chain whose order matters."""
    session = open_session(kind, graphs=graphs)
    values = on_device(session, np.arange(COUNT, dtype=np.int32))
    table = on_device(session, np.array([values], np.uint64))
    run = prepare(session, ["double_at", "increment_at"], table, graph=True)
    for _ in range(3):
        run()
    assert list(session.read(values, np.int32, COUNT)) == [8 * i + 7 for i in range(COUNT)]


def copy_around():
    """Four copies within the host, with one to the device and one back among them."""
    session = open_session()
    device, count = session.device, 1 << 20
    sent, result = np.arange(count, dtype=np.int32), np.zeros(count, np.int32)
    a, b, c, d = (session.pinned(np.int32, count) for _ in range(4))
    card = session.allocate(sent.nbytes)
    device.upload(a.ctypes.data, sent)
    device.copy(b.ctypes.data, a.ctypes.data, sent.nbytes)
    device.upload(card, b)
    device.download(c, card)
    device.copy(d.ctypes.data, c.ctypes.data, sent.nbytes)
    device.download(result, d.ctypes.data)
    session.finish()
    assert np.array_equal(result, sent)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
