"""The choice of devices and layers, on described machines."""

import itertools
import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from esker.errors import MemoryBudgetError
from esker.formats.granite_header import granite_header
from esker.hooks.registry import find_architecture
from esker.nn.model import build_model
from esker.placement.computer import Computer
from esker.placement.described import described_computer
from esker.placement.model_planner import ModelPlanner
from esker.placement.plan import Wishes
from esker.placement.split import best_split
from tests.api.rig import GIB, MIB
from tests.formats.samples import one_line_error
from tests.placement.published import header_only

BUILDS = "qwen4exp:Q2_0", "qwen4exp:IQ3_XXS", "qwen35moe", "qwen3moe"
FAST = {"name": "fast", "memory": 8 * GIB, "bandwidth": 900, "link": 25}
SLOW = {"name": "slow", "memory": 24 * GIB, "bandwidth": 340, "link": 12}
H100 = {"name": "H100", "memory": 79 * GIB, "bandwidth": 2900, "link": 50}


@cache
def planner(build, kv="f16"):
    return ModelPlanner(replace(header_only(build), kv_format=kv))


@pytest.fixture
def describe(tmp_path):
    def computer(*cards, ram=64 * GIB, **wishes):
        text = f'ram = {ram}\ncores = 8\nbandwidth = "39GB/s"\n'
        for card in cards:
            text += f"""[[device]]
                backend = "{card["name"]}"
                name = "{card["name"]}"
                memory = {card["memory"]}
                reserved = {card.get("reserved", 0)}
                bandwidth = "{card["bandwidth"]}GB/s"
                link = "{card["link"]}GB/s"
            """
        (tmp_path / "machine.toml").write_text(text)
        return described_computer(tmp_path / "machine.toml", Wishes(**wishes), None)

    return computer


def random_card(rng, name):
    return {
        "name": name,
        "memory": rng.choice([1, 2, 4, 6, 8, 12, 16, 24, 48]) * GIB,
        "bandwidth": rng.randrange(100, 1800),
        "link": rng.choice([2, 6, 12, 25, 50]),
    }


def random_case(seed):
    rng = random.Random(seed)
    cards = [random_card(rng, name) for name in "abcd"[: rng.randrange(5)]]
    given = {
        "ram": rng.choice([3, 8, 16, 32, 64, 128]) * GIB,
        "context": rng.choice([None, None, 4096, 32768]),
        "parallel": rng.choice([1, 4]),
        "kv_place": rng.choice(["device", "auto", "host"]),
    }
    return rng, planner(rng.choice(BUILDS), rng.choice(["f16", "q8"])), cards, given


def seconds(planner, computer):
    try:
        return planner.choose(computer).prediction.turn_seconds
    except MemoryBudgetError:
        return np.inf


def test_the_search_finds_what_trying_everything_finds():
    rng = np.random.default_rng(0)
    for uses_all in [False, True] * 15:
        tables = np.where(np.triu(rng.random((3, 6, 6)) < 0.8, 1), rng.random((3, 6, 6)), np.inf)
        totals = [
            sum(tables[d][a, b] for d, a, b in zip(order, (0, *cuts), (*cuts, 5), strict=True))
            for count in ([3] if uses_all else [1, 2, 3])
            for order in itertools.permutations(range(3), count)
            for cuts in itertools.combinations(range(1, 5), count - 1)
        ]
        parts = best_split(Computer([0, 1, 2], None, uses_all=uses_all), list(tables))
        assert sum(tables[part.candidate][part.at] for part in parts) == pytest.approx(min(totals))


def test_order_does_not_matter_and_more_is_never_slower(describe):
    for seed in range(120):
        rng, planner, cards, given = random_case(seed)
        base = seconds(planner, describe(*cards, **given))
        assert seconds(planner, describe(*rng.sample(cards, len(cards)), **given)) == base, seed
        larger = [
            card | {"memory": card["memory"] + rng.choice([0, 99 * MIB, 4 * GIB])} for card in cards
        ]
        for richer in (
            describe(*larger, **given),
            describe(*cards, random_card(rng, "z"), **given),
            describe(*cards, **given | {"ram": given["ram"] + 8 * GIB}),
        ):
            assert seconds(planner, richer) <= base + 0.002, seed  # ties go to the more even split


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 80), marks=pytest.mark.slow)])
def test_a_plan_fits_or_is_refused_with_the_shortfall(describe, seeds):
    for seed in seeds:
        _, planner, cards, given = random_case(seed)
        try:
            plan, _ = planner.plan(describe(*cards, **given))
        except MemoryBudgetError as error:
            assert "iB" in str(error) and str(error).isprintable(), seed
            continue
        layers = [layer for stage in plan.stages for layer in stage.layers]
        assert layers == list(range(int(planner.demands.layers.max()))), seed
        assert sum(stage.pinned_expert_bytes for stage in plan.stages) < given["ram"], seed
        for stage in plan.stages:
            assert sum(stage.bytes.values()) <= stage.budget, seed
            assert all(prompt.nbytes <= stage.bytes["slabs"] for prompt in stage.prompts), seed
        assert plan.context == (given["context"] or plan.context), seed


def test_a_fast_small_card_beside_a_slow_large_one(describe):
    speeds = []
    for reserved, kv in itertools.product((0, 600 * MIB), ("f16", "q8")):
        cards = FAST | {"reserved": reserved}, SLOW
        one, other = (planner(BUILDS[0], kv).choose(describe(*o)) for o in (cards, cards[::-1]))
        assert [(p.candidate.label, p.layers) for p in one.parts] == [
            (p.candidate.label, p.layers) for p in other.parts
        ]
        speeds.append(one.prediction.decode_tps)
    assert max(speeds) < 1.1 * min(speeds)
    plan, _ = planner(BUILDS[0]).plan(describe(FAST, SLOW))
    assert {stage.device for stage in plan.stages} == {"fast:0", "slow:0"}
    assert min(stage.chunk for stage in plan.stages) >= 4096


def test_equal_cards_share_evenly_and_a_useless_one_is_explained(describe):
    twins = (FAST | {"name": name, "memory": 24 * GIB} for name in "ab")
    plan, _ = planner(BUILDS[0]).plan(describe(*twins, FAST | {"name": "tiny", "memory": GIB}))
    assert [len(stage.layers) for stage in plan.stages] in ([24, 24], [23, 25], [25, 23])
    assert "too little" in plan.unused["tiny:0"] and "no faster" in plan.unused["cpu:0"]


def test_keys_and_values_move_to_ram_only_if_the_context_does_not_fit(describe):
    def planned(context, kv_place="auto", ram=64 * GIB):
        card = FAST | {"memory": 4 * GIB}
        computer = describe(card, ram=ram, context=context, kv_place=kv_place, vram=3 * GIB)
        return planner("qwen3moe").plan(computer)[0]

    short, long = planned(2048), planned(32768)
    assert [plan.stages[0].pages_in_ram for plan in (short, long)] == [False, True]
    assert long.prediction == planned(32768, "host").prediction
    assert short.prediction == planned(2048, "device").prediction
    assert long.context == 32768 and long.prediction.decode_tps < short.prediction.decode_tps
    for cannot in {"kv_place": "device"}, {"ram": 2 * GIB}:
        with one_line_error("too little", "--context", kind=MemoryBudgetError):
            planned(32768, **cannot)


def test_the_shortfall_is_enough(describe):
    def cards(extra):
        return [card | {"memory": 2 * GIB + extra} for card in (FAST, SLOW)]

    wish = {"expert_cache": 0}  # which keeps the CPU out of it
    with pytest.raises(MemoryBudgetError, match=r"by about \d+MiB on each") as refusal:
        planner(BUILDS[0]).plan(describe(*cards(0), **wish))
    lacking = int(str(refusal.value).split("about ")[1].split("MiB")[0]) * MIB
    assert planner(BUILDS[0]).plan(describe(*cards(lacking + 64 * MIB), **wish))
    with one_line_error("too little", kind=MemoryBudgetError):
        planner(BUILDS[0]).plan(describe(*cards(lacking - 64 * MIB), **wish))


@pytest.mark.parametrize(
    ("build", "wishes", "prefill", "decode"),
    [
        ("qwen4exp:Q2_0", {"vram": 12 * GIB}, 6840, 104.7),
        ("qwen4exp:Q2_0", {}, 7200, 198),
        ("qwen4exp:Q2_0", {"vram": 12 * GIB, "expert_cache": 4 * GIB}, 7154, 94.3),
        ("qwen4exp:IQ3_XXS", {"vram": 12 * GIB, "expert_cache": 4 * GIB}, 6796, 82),
        ("qwen35moe", {"vram": 6 * GIB, "expert_cache": 640 * MIB}, 18895, 101),
        ("qwen3moe", {"vram": 8 * GIB}, 14398, 115),
        ("qwen3moe", {}, 15700, 316),
    ],
)
def test_the_cost_model_still_fits_the_runs_it_was_fitted_to(
    describe, build, wishes, prefill, decode
):
    predicted = planner(build).choose(describe(H100, ram=128 * GIB, **wishes)).prediction
    assert predicted.prefill_tps == pytest.approx(prefill, rel=0.16)
    assert predicted.decode_tps == pytest.approx(decode, rel=0.16)


def test_a_long_prompt_on_the_cpu_pays_for_its_attention(describe):
    """Granite read 8,192 tokens at 181 and 193 a second, on cores of this pace."""
    file, computer = granite_header(), describe()
    [cpu] = computer.candidates
    cpu = replace(cpu, speeds=replace(cpu.speeds, compute=185e9))
    granite = ModelPlanner(build_model(find_architecture(file), file))
    predicted = granite.choose(replace(computer, candidates=[cpu])).prediction
    assert predicted.prefill_tps == pytest.approx(187, rel=0.16)


@pytest.mark.parametrize(("vram", "ram", "chunk"), [(12, 30, 8192), (6, 14, 2048)])
def test_flash_next_has_long_chunks_on_a_desktop(describe, vram, ram, chunk):
    computer = describe(FAST | {"memory": vram * GIB}, ram=ram * GIB, parallel=None)
    [stage] = planner(BUILDS[0]).plan(computer)[0].stages
    assert stage.chunk >= chunk and stage.context >= 16384
    assert stage.tier.nbytes <= (ram - 2) * GIB


@pytest.mark.parametrize(
    ("build", "vram", "ram"),
    [("qwen4exp:Q2_0", 4, 16), ("qwen4exp:UD-Q4_K_XL", 6, 24), ("qwen3moe", 6, 2)],
)
def test_a_card_and_the_cpu_keep_to_ram_together(describe, build, vram, ram):
    computer = describe(FAST | {"memory": vram * GIB})
    wishing = [replace(c, wishes=replace(c.wishes, ram=ram * GIB)) for c in computer.candidates]
    plan, _ = planner(build).plan(replace(computer, candidates=wishing, uses_all=True))
    cpu, card = sorted(plan.stages, key=lambda stage: stage.device)
    assert 0.6 * ram * GIB < sum(cpu.bytes.values()) + card.pinned_expert_bytes <= ram * GIB
    assert plan.context >= 8192
