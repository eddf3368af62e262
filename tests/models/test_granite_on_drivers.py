"""Real weights on OpenCL's and SYCL's drivers for processors."""

import pytest

import esker

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def answer(model, **options):
    with esker.load(model, **options) as engine:
        reply = engine.chat(QUESTION, temperature=0, max_tokens=9)
    assert "Paris" in reply.text
    return reply


@pytest.mark.parametrize("backend", ["opencl", "sycl"])
def test_granite_answers_with_few_experts_on_the_device(granite, backend):
    counts = answer(granite, backend=backend, vram="300MiB").experts
    assert min(counts.hit, counts.copied, counts.cpu) > 0


def test_a_split_over_three_backends(granite):
    devices = ["sycl:0=300MiB", "opencl:0=300MiB", "cpu:0"]
    counts = answer(granite, device=devices, split=[8, 8, 8]).experts
    assert min(counts.hit, counts.cpu) > 0


def test_a_helper_of_another_vendor_takes_the_misses(granite):
    reply = answer(granite, device=["opencl:0=300MiB"], helper="sycl:0=2GiB")
    assert reply.experts.cpu == 0 < reply.experts.hit
