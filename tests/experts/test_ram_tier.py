"""Whatever RAM holds, the text is that of the mapped file, to the bit."""

import os
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from esker.api.models import model_of
from esker.api.watch import Watch
from esker.device.session import Session
from esker.engine.messages import Batch, Span
from esker.errors import ModelFileError
from esker.experts import tier as module
from esker.experts.store import ExpertStore
from esker.experts.tier import TierSize
from esker.formats import read_gguf
from esker.host import view
from esker.host.settings import read_settings
from esker.placement import plan as planning
from esker_conformance import tiny
from esker_conformance.tiny import some_tokens
from esker_conformance.weights import random_weight
from tests.api.rig import MIB, Card, card_backend, save
from tests.engine.traffic import finish, job, serving
from tests.formats.samples import one_line_error

CARD = {"backend": "card", "expert_cache": "20%"}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """Twelve layers, of two sizes of expert."""
    base, rng = tiny.transformer_file(), np.random.default_rng(0)
    weights = {name: each for name, each in base.weights.items() if not name.startswith("blk.")}
    for layer in range(12):
        for name, each in base.weights.items():
            if name.startswith(prefix := f"blk.{layer % 2}."):
                name = f"blk.{layer}.{name.removeprefix(prefix)}"
                own = random_weight(rng, each.type.name, *each.shape) if "exps" in name else each
                weights[name] = replace(own, name=name)
    metadata = {**base.metadata, f"{base.architecture}.block_count": 12}
    path = tmp_path_factory.mktemp("deep") / "deep.gguf"
    return read_gguf(save(replace(base, metadata=metadata, weights=weights), path))


def talk(runtime):
    prompts = [some_tokens(n, count) for n, count in enumerate((3, 40, 300, 20))]
    jobs = [*finish(runtime, *(job(each, 12, marks=None) for each in prompts[:3]))]
    jobs.append(finish(runtime, job(prompts[3], 30, marks=None)))
    assert not any(each.error for each in jobs)
    return [each.logprobs for each in jobs], jobs[-1].experts


def ram_for_most(file):
    with serving(file=file, parallel=3, ram="1GiB") as runtime:
        [stage] = runtime.plan.stages
        assert not stage.tier
        lent = stage.prompts[0].nbytes
        return sum(stage.bytes.values()) - lent - stage.window.expert_bytes // 4


@pytest.mark.parametrize(
    "options",
    [
        {},
        CARD | {"ram": "3MiB"},
        CARD | {"ram": "100KiB"},
        CARD | {"ram": "3MiB", "expert_cache": "40%", "reproducible": True},
        CARD | {"ram": "3MiB", "pin_limit": 2 * MIB},
    ],
    ids=["CPU", "card", "under a layer", "reproducible", "not pinned"],
)
def test_the_text_is_the_same(file, options):
    with serving(file=file, parallel=3) as runtime:
        expected, _ = talk(runtime)
    options = dict(options or {"ram": ram_for_most(file)})
    with (
        card_backend(pin_limit=options.pop("pin_limit", None)),
        serving(file=file, parallel=3, **options) as runtime,
    ):
        [stage] = runtime.plan.stages
        assert stage.tier and sum(stage.bytes.values()) <= stage.budget
        actual, counts = talk(runtime)
        assert 0 < runtime.pipeline.stages[0]._tier.nbytes <= stage.tier.nbytes
    assert actual == expected
    assert (counts.disk > 0) != options.get("reproducible", False)


def test_ram_prefers_what_the_card_lacks(file):
    options = CARD | {"expert_cache": "50%", "ram": "3MiB"}
    with card_backend(), serving(file=file, parallel=3, **options) as runtime:
        talk(runtime)
        stage = runtime.pipeline.stages[0]
        on_card, in_ram = stage._experts.cache.resident, stage._tier.slot_of >= 0
        assert in_ram[~on_card].mean() > 0.8 > 0.5 > in_ram[on_card].mean()


@pytest.mark.parametrize(("backend", "layers_in_hand"), [("cpu", 2), ("card", 1)])
def test_a_prompt_leaves_in_ram_what_its_later_layers_need(file, backend, layers_in_hand):
    options = CARD | {"ram": "3MiB"} if backend == "card" else {"ram": ram_for_most(file)}
    with card_backend(), serving(file=file, parallel=3, **options) as runtime:
        talk(runtime)
        stage, sequence = runtime.pipeline.stages[0], runtime.scheduler.new_sequence()
        tier, fetch, read = stage._tier, stage._tier.fetch, []
        scores = stage._experts.policy.scores
        tier.worth[:] = scores[:] = np.arange(len(scores))[::-1]
        was_in_ram = tier.slot_of >= 0

        def noting(experts, *args, **how):
            read.extend(experts[tier.slot_of[experts] < 0])
            fetch(experts, *args, **how)

        tier.fetch = noting
        stage.step(Batch((Span.of(sequence, some_tokens(5, 128), 0, 128),)))
        layer = stage.plan.window.banks[0].count
        assert was_in_ram[read].sum() <= layers_in_hand * layer < len(read)


def test_the_card_gives_up_first_what_ram_has_too(file):
    options = CARD | {"expert_cache": "50%", "ram": "3MiB"}
    with card_backend(), serving(file=file, parallel=3, **options) as runtime:
        talk(runtime)
        stage = runtime.pipeline.stages[0]
        cache, in_ram = stage._experts.cache, stage._tier.slot_of >= 0
        cache.policy.scores[:] = np.where(in_ram, 2, 1)
        cache.rank(pulled=100)
        cache.begin_step()
        for slots in np.split(cache.victims[: cache.victim_ends[-1]], cache.victim_ends[:-1]):
            has_copy = in_ram[cache.owners[slots]].tolist()
            assert set(has_copy) == {True, False} and has_copy == sorted(has_copy, reverse=True)


@pytest.mark.parametrize("backend", ["cpu", "card"])
@pytest.mark.parametrize("prompt", [1, 100], ids=["decoding", "a prompt"])
def test_a_file_that_can_no_longer_be_read_gives_an_error(file, tmp_path, backend, prompt):
    options = CARD | {"ram": "3MiB"} if backend == "card" else {"ram": ram_for_most(file)}
    with card_backend(), serving(file=file, parallel=3, **options) as runtime:
        [descriptor] = runtime.pipeline.stages[0]._tier._files.values()
        os.dup2(folder := os.open(tmp_path, os.O_RDONLY), descriptor)
        os.close(folder)
        with one_line_error("deep.gguf", "Is a directory", kind=ModelFileError):
            finish(runtime, failing := job(some_tokens(0, prompt), 100))
        assert isinstance(failing.error, ModelFileError)


def test_with_no_budget_it_takes_what_is_free_and_what_comes_free(file, monkeypatch):
    nbytes = sum(weight.nbytes for weight in file.weights.values())
    monkeypatch.setattr(planning, "available_memory", lambda: (2 << 30) + nbytes // 3)
    monkeypatch.setattr(module, "available_memory", lambda: 0)
    monkeypatch.setattr(module, "GROWTH_SECONDS", 0)
    monkeypatch.setattr(module, "BLOCK_BYTES", MIB)
    with card_backend(), serving(file=file, parallel=3, **CARD) as runtime:
        tier, experts = runtime.pipeline.stages[0]._tier, runtime.plan.stages[0].window.expert_bytes
        expected, counts = talk(runtime)
        assert counts.disk and 0.3 * experts < tier.nbytes < 0.6 * experts
        monkeypatch.setattr(module, "available_memory", lambda: 4 << 30)
        actual, later = talk(runtime)
        assert (actual, tier.nbytes) == (expected, experts) and later.disk < counts.disk / 3


@pytest.fixture
def store(file):
    """One layer, and three slots."""
    bank = model_of(file, read_settings())[1].banks[0]
    with (
        Card() as card,
        closing(Session(card)) as session,
        closing(ExpertStore(session, [bank], tiered=True)) as store,
    ):
        store.tier.allocate(TierSize(3 * bank.record_bytes))
        yield store


def in_ram_after(store, experts, **how):
    store.tier.fetch(np.array(experts), **how)
    store.tier.wait()
    for expert, homes in enumerate(store.table):
        for part, home in zip(store.banks[0].parts, homes, strict=True):
            wanted = part.data[expert].ravel()
            np.testing.assert_array_equal(view(home, np.uint8, wanted.size), wanted)
    return np.flatnonzero(store.records).tolist()


def test_the_least_worth_goes_unless_it_is_held_or_was_just_used(store):
    store.tier.worth[:6] = [1, 2, 3, 9, 9, 9]
    assert in_ram_after(store, [0, 1, 2]) == [0, 1, 2]
    store.tier.hold(np.array([0]))
    assert in_ram_after(store, [3]) == [0, 2, 3]
    store.tier.release(np.array([0]))
    in_ram_after(store, [0], spared=2)
    assert in_ram_after(store, [4], spared=2) == [0, 3, 4]
    assert in_ram_after(store, [5], spared=2) == [3, 4, 5]


def test_a_pass_over_all_goes_through_one_slot(store):
    assert [in_ram_after(store, [expert]) for expert in range(8)][-1] == [0, 1, 7]


def test_a_sweep_keeps_what_it_has_yet_to_reach(store):
    store.tier.worth[:8] = [9, 9, 9, 9, 9, -1, 1, 2]
    assert in_ram_after(store, [5, 6, 7]) == [5, 6, 7]
    swept = [in_ram_after(store, [expert], sweeping=True) for expert in range(3)]
    assert swept == [[0, 6, 7], [1, 6, 7], [2, 6, 7]]


def test_those_that_find_no_slot_stay_in_the_mapping(store):
    assert in_ram_after(store, [5, 4, 3, 2, 1]) == [3, 4, 5]


def test_the_monitor_sees_what_is_left_on_the_disk(file):
    with serving(file=file, parallel=3, ram=ram_for_most(file)) as runtime:
        talk(runtime)
        seen, [stage] = Watch(runtime).look([]), runtime.plan.stages
    assert set("".join(seen["experts"]["tiers"])) == {"r", "d"}
    assert 0.9 * stage.tier.nbytes < seen["devices"][0]["memory"]["experts"] <= stage.tier.nbytes
