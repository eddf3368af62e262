import esker

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def test_granite_answers_with_few_experts_on_the_device(granite):
    with esker.load(granite, backend="opencl", vram="300MiB") as engine:
        reply = engine.chat(QUESTION, temperature=0, max_tokens=9)
    assert "Paris" in reply.text
    assert min(reply.experts.hit, reply.experts.copied, reply.experts.cpu) > 0
