"""The prefix cache knows images by their content, and the Python API and `esker run` take them."""

import shutil

import numpy as np
import pytest

import esker
from esker.api.images import find_tower
from esker.api.models import model_of
from esker.api.vision import Vision
from esker.device import API_VERSION, Backend
from esker.engine.images import place_images
from esker.engine.messages import Grid, Span
from esker.formats import read_gguf
from esker.host.settings import read_settings
from tests.api.rig import Card, plugin
from tests.cli import shell
from tests.engine.traffic import finish, job, serving
from tests.formats.samples import one_line_error
from tests.models.tiny_images import picture, saved
from tests.server.served_models import VOCABULARY, seeing_model, tiny_model

IMAGE_TOKEN = VOCABULARY + 1
CAT, DOG = (saved(picture(seed, 80, 64)) for seed in (1, 2))
GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return seeing_model(tmp_path_factory.mktemp("seeing"))


@pytest.fixture
def encoded(monkeypatch):
    shapes, encode = [], Vision.encode
    monkeypatch.setattr(Vision, "encode", lambda v, p: shapes.append(p.shape) or encode(v, p))
    return shapes


def asked(runtime, *files, more=()):
    """Each image has 80 tokens, and the first begins at 10."""
    text = [*range(10), *[IMAGE_TOKEN, 20, 21] * len(files), *more]
    tokens, images = place_images(text, IMAGE_TOKEN, map(runtime.tower.intake().read, files))
    return job(tokens, images=images)


def test_another_image_of_the_same_shape_is_not_taken_for_the_first(model, encoded):
    with serving(file=read_gguf(model), chunk=40, parallel=2) as runtime:
        cat, dog, again = (finish(runtime, asked(runtime, file)) for file in (CAT, DOG, CAT))
        longer = finish(runtime, asked(runtime, CAT, DOG))
    assert cat.tokens[:92] == dog.tokens[:92] and cat.logprobs != dog.logprobs
    assert dog.cached <= 10 and (again.cached, again.logprobs) == (91, cat.logprobs)
    assert longer.cached >= 91
    assert encoded == [(64, 80, 3)] * 2
    with serving(file=read_gguf(model), chunk=40, park_disk=0) as runtime:
        cold = finish(runtime, asked(runtime, CAT, DOG))
    assert (cold.cached, cold.reply) == (0, longer.reply)


def test_parked_and_saved_conversations_need_no_tower_after_a_restart(model, encoded):
    def next_turn(runtime, file):
        return finish(runtime, asked(runtime, file, more=[*first.reply, 30, 31]))

    with serving(file=read_gguf(model)) as runtime:
        first = finish(runtime, asked(runtime, CAT))
        runtime.save_slot(first.slot, "cat")
        expected = next_turn(runtime, CAT)
    with serving(file=read_gguf(model)) as runtime:
        parked = next_turn(runtime, CAT)
    with serving(file=read_gguf(model), park_disk=0) as runtime:
        runtime.restore_slot(0, "cat")
        restored = next_turn(runtime, CAT)
        assert len(encoded) == 1
        assert next_turn(runtime, DOG).cached <= 10
    for each in (parked, restored):
        assert each.cached >= 97 and each.reply == expected.reply


@pytest.mark.slow
def test_replies_with_images_that_outgrow_the_context_take_turns(model):
    def jobs(runtime):
        both = [asked(runtime, file) for file in (CAT, DOG)]
        for each in both:
            each.asked_tokens = 60
        return both

    options = {"file": read_gguf(model), "context": 200, "park_ram": 0, "park_disk": 0}
    with serving(parallel=2, **options) as runtime:
        together = finish(runtime, *jobs(runtime))
    with serving(parallel=1, **options) as runtime:
        alone = [finish(runtime, each) for each in jobs(runtime)]
    assert [each.reply for each in together] == [each.reply for each in alone]
    assert len(together[1].reply) == 60


@pytest.mark.slow
def test_the_mtp_head_drafts_after_an_image_and_changes_nothing(model):
    replies = []
    for draft in ("none", "mtp"):
        with serving(file=read_gguf(model), draft=draft, park_disk=0) as runtime:
            (each := asked(runtime, CAT, DOG)).asked_tokens = 60
            replies.append(finish(runtime, each))
    assert replies[1].drafted and replies[1].logprobs == replies[0].logprobs


def test_a_tower_changes_nothing_for_text(model):
    with serving(file=read_gguf(model), mmproj="none") as runtime:
        plain = finish(runtime, job(range(100)))
        assert not any(
            "image" in name or "grid" in name for name in runtime.plan.stages[0].window.inputs
        )
    with serving(file=read_gguf(model)) as runtime:
        assert finish(runtime, job(range(100))).cached == 99  # from the other's parked file
        runtime.erase_slot(0)
    with serving(file=read_gguf(model), park_disk=0) as runtime:
        assert finish(runtime, job(range(100))).logprobs == plain.logprobs


def test_a_part_of_a_span_has_its_own_rows_of_each_image():
    rows = np.arange(12, dtype=np.float32)[:, None]
    grids = Grid(12, 2, 3, 12), Grid(20, 3, 2, 17)
    span = Span(0, 10, [0] * 20, grids=grids, embedded=((12, rows[:6]), (20, rows[6:])))

    def runs(start, end):
        return [(at, run.ravel().tolist()) for at, run in span.part(start, end).embedded]

    assert runs(16, 22) == [(16, [4, 5]), (20, [6, 7])]
    assert runs(13, 15) == [(13, [1, 2])]
    assert runs(10, 12) == runs(18, 20) == []
    assert span.part(26, 30).grids == grids


def test_the_tower_beside_a_model_is_taken_if_there_is_no_doubt(model, tmp_path, caplog):
    def found(**options):
        tower = find_tower(file, read_settings(**options))
        return tower and tower.path.name

    file, own = read_gguf(shutil.copy(model, tmp_path)), model.with_name("mmproj-seeing.gguf")
    assert found() is None
    shutil.copy(own, tmp_path / "mmproj-F16.gguf")
    (tmp_path / "mmproj-cut.gguf").write_bytes(own.read_bytes()[:5000])
    assert (found(), found(mmproj="none")) == ("mmproj-F16.gguf", None)
    shutil.copy(own, tmp_path / "mmproj-BF16.gguf")
    assert found() is None and "Choose one with --mmproj" in caplog.text
    assert found(mmproj=tmp_path / "mmproj-BF16.gguf") == "mmproj-BF16.gguf"
    shutil.copy(own, tmp_path)
    assert found() == own.name
    with one_line_error("mmproj-cut.gguf"):
        found(mmproj=str(tmp_path / "mmproj-cut.gguf"))
    blind = read_gguf(tiny_model(tmp_path))
    assert not model_of(blind, read_settings())[0].reads_images
    with one_line_error("cannot read images"):
        model_of(blind, read_settings(mmproj=own))


def test_python_and_the_command_line_take_images(model, tmp_path):
    cat, dog, notes = (tmp_path / name for name in ("cat.png", "dog.png", "notes.txt"))
    for path, contents in (cat, CAT), (dog, DOG), (notes, b"text"):
        path.write_bytes(contents)

    def chat(engine, *images):
        parts = [{"type": "image", "image": each} for each in images]
        parts.append({"type": "text", "text": "Which?"})
        return engine.chat([{"role": "user", "content": parts}], **GREEDY)

    with esker.load(model, backend="cpu") as engine:
        reply = chat(engine, cat, DOG)
        assert reply.prompt_tokens == chat(engine).prompt_tokens + 2 * 82
        assert reply.tokens != chat(engine, DOG, str(cat)).tokens
        with one_line_error("notes.txt is not a PNG"):
            chat(engine, notes)
        with one_line_error("A part of message 1"):
            chat(engine, 5)
    run = "run", model, "--backend=cpu", "-p", "Which?", "-n", 8, "--temperature", 0, "--json"
    printed = shell.esker(*run, "--image", cat, "--image", dog)
    assert printed.report["tokens"] == reply.tokens
    shell.esker(*run, "--image", notes).assert_refused("notes.txt is not a PNG")
    shell.esker(*run, "--image", tmp_path / "lost.png").assert_refused("Check the image's path")
    shell.esker(*run, "--mmproj", "~nobody-here/lost.gguf").assert_refused("lost.gguf")
    shell.esker(*run, "--image", cat, "--raw").assert_refused("--image")
    shell.esker(*run, "--image", cat, "--mmproj", "none").assert_refused("no vision tower")


def test_a_tower_on_the_models_card_stays_within_the_budget(model):
    cards, peaks = [], []

    class Metered(Card):
        def allocate(self, nbytes):
            buffer = super().allocate(nbytes)
            peaks.append(sum(card.allocated for card in cards))
            return buffer

    def open_card(index, options):
        cards.append(Metered())
        return cards[-1]

    options = {"backend": "card", "vision_device": "card:0", "image_tokens": 80}
    with (
        plugin(esker_backends=lambda: [Backend("card", API_VERSION, lambda: 1, open_card)]),
        serving(file=read_gguf(model), vram="20MiB", **options) as runtime,
    ):
        [stage] = runtime.plan.stages
        assert max(peaks) == stage.held_bytes < sum(stage.bytes.values())
        assert finish(runtime, asked(runtime, CAT)).finish_reason == "length"
    assert max(peaks) == sum(stage.bytes.values())
