import numpy as np
import pytest

from esker.engine.sampling import Sampling
from tests.api.rig import open_engine
from tests.formats.samples import one_line_error

PROMPT = [5, 6, 7]


@pytest.fixture(scope="module")
def engine():
    with open_engine() as opened:
        yield opened


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -0.1),
        ("temperature", float("nan")),
        ("temperature", float("inf")),
        ("temperature", "0.5"),
        ("temperature", None),
        ("top_k", -1),
        ("top_k", 2.5),
        ("top_k", 2**31),
        ("top_k", True),
        ("top_p", 1.1),
        ("min_p", -1),
        ("repeat_penalty", 0),
        ("presence_penalty", 1e9),
        ("frequency_penalty", float("nan")),
        ("penalty_window", 2049),
        ("seed", 1.5),
    ],
)
def test_a_bad_value_is_named(name, value):
    with one_line_error(f"{name} is {value!r}. Give a"):
        Sampling(**{name: value})


def test_the_seed_decides_the_text(engine):
    def tokens(seed):
        return engine.complete(PROMPT, max_tokens=20, temperature=1, seed=seed).tokens

    assert tokens(7) == tokens(7) == tokens(np.int64(7))
    assert len({tuple(tokens(seed)) for seed in (0, 7, -7, 2**64 + 7, None, None)}) == 6


@pytest.mark.parametrize(
    "cut", [{"temperature": 0}, {"temperature": 1e-30}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}]
)
def test_the_narrowest_settings_take_the_likeliest_token(engine, cut):
    tokens = engine.complete(PROMPT, max_tokens=10, **cut).tokens
    assert tokens == engine.logits(PROMPT + tokens[:-1], last=10).argmax(1).tolist()


def test_penalties_follow_their_definition(engine):
    penalties = {"repeat_penalty": 1.3, "presence_penalty": -3.0, "frequency_penalty": 0.8}
    reply = engine.complete(PROMPT, max_tokens=40, temperature=0, penalty_window=6, **penalties)
    history = list(PROMPT)
    for logits in engine.logits(PROMPT + reply.tokens[:-1], last=40, chunk=1):
        counts = np.bincount(history[-6:], minlength=len(logits))
        penalised = np.where(logits > 0, logits / 1.3, logits * 1.3) + 3.0 - 0.8 * counts
        history.append(int(np.where(counts > 0, penalised, logits).argmax()))
    assert reply.tokens == history[len(PROMPT) :]
    plain = engine.complete(PROMPT, max_tokens=40, temperature=0).tokens
    assert reply.tokens != plain
    unseen = engine.complete(PROMPT, max_tokens=40, temperature=0, penalty_window=0, **penalties)
    assert unseen.tokens == plain


@pytest.mark.parametrize("cut", [{}, {"top_k": 5}, {"top_p": 0.6}, {"min_p": 0.2}])
def test_draws_follow_the_softmax(engine, cut):
    draws, temperature = 1000, 0.8
    logits = engine.logits([5])[0].astype(float)
    order = np.argsort(-logits)
    chances = np.exp((logits[order] - logits.max()) / temperature)
    chances /= chances.sum()
    kept = np.arange(len(order)) < cut.get("top_k", len(order))
    kept &= np.cumsum(chances) - chances < cut.get("top_p", 2)
    kept &= chances >= cut.get("min_p", 0) * chances[0]
    expected = draws * chances[kept] / chances[kept].sum()

    settings = {"temperature": temperature, "top_k": 0, "top_p": 1} | cut
    tokens = [
        engine.complete([5], max_tokens=1, seed=n, **settings).tokens[0] for n in range(draws)
    ]
    seen = np.bincount(tokens, minlength=len(order))[order]
    assert not seen[~kept].any()
    bins = np.arange(min(len(expected), (expected >= 10).sum() + 1))  # the last takes the tail
    seen, expected = np.add.reduceat(seen[kept], bins), np.add.reduceat(expected, bins)
    freedom = len(bins) - 1
    assert freedom >= 2
    # The 99.9th percentile of chi-squared, by Wilson and Hilferty's formula.
    limit = freedom * (1 - 2 / (9 * freedom) + 3.09 * np.sqrt(2 / (9 * freedom))) ** 3
    assert (np.square(seen - expected) / expected).sum() < limit


def test_each_position_has_its_own_randomness():
    keys = {Sampling().draw(seed, [0] * length).key for seed in range(30) for length in range(30)}
    assert len(keys) == 900
