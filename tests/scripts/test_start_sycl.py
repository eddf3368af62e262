import pytest
from fake_checkout import Checkout

from esker_sycl.icpx import CONDA_PACKAGE

FETCH = f"fetch {CONDA_PACKAGE}"
CARD, INSIDE_THE_PROCESSOR = "0000:03:00.0", "0000:00:02.0"


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_without_a_terminal_it_says_how_and_fetches_nothing(checkout):
    checkout.start("run", "--backend", "sycl", status=1)
    [line] = checkout.errors.splitlines()
    assert "./start --fetch-compiler" in line and CONDA_PACKAGE in line
    assert checkout.installs == []
    checkout.start("--fetch-compiler")
    checkout.start("run", "--backend", "sycl", "--fetch-compiler")
    assert checkout.output.splitlines()[1:] == ["run", "--backend", "sycl"]
    assert checkout.installs == [FETCH, "sycl-cpu"]


@pytest.mark.parametrize(("reply", "installs"), [("y\n", [FETCH, "sycl-cpu"]), ("\n", [])])
def test_in_a_terminal_it_asks(checkout, reply, installs):
    assert checkout.answer(reply, "run", "--backend", "sycl") == (0 if installs else 1)
    assert "[y/N]" in checkout.errors
    assert checkout.installs == installs


def test_a_failed_fetch_leaves_nothing_behind(checkout):
    checkout.start("--fetch-compiler", UV_REFUSES="compiler", status=1)
    assert not list(checkout.root.glob(".cache/icpx*"))


def test_a_card_is_noticed_when_it_is_plugged_in(checkout):
    checkout.start("run")
    checkout.plug_in_gpu(CARD)
    assert checkout.answer("y\n", "run") == 0
    assert checkout.installs == ["", FETCH, "sycl"]


def test_a_declined_card_is_asked_about_once(checkout):
    checkout.plug_in_gpu(CARD)
    assert checkout.answer("n\n", "run") == 0
    assert checkout.answer("y\n", "run") == 0
    assert "going on without the Intel card" in checkout.errors
    checkout.start("--fetch-compiler")
    assert (checkout.installs, "going on" in checkout.errors) == (["", FETCH, "sycl"], False)


def test_other_gpus_are_left_alone(checkout):
    checkout.plug_in_gpu(INSIDE_THE_PROCESSOR)
    checkout.plug_in_gpu(CARD, vendor="0x1002")
    checkout.start("run")
    assert checkout.installs == [""]
    assert "Intel" not in checkout.errors
