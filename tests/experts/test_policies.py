import numpy as np
import pytest

from esker.experts.policy import load_profile, save_profile
from esker.hooks.registry import cache_policies
from esker_policies.fixed import PROFILE_TOKENS, FixedProfile
from esker_policies.recency import LeastRecentlyUsed

EXPERTS = 200


def some_routes(rows):
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, EXPERTS + 1) ** 1.5
    chosen = [rng.choice(EXPERTS, 3, replace=False, p=odds / odds.sum()) for _ in range(rows)]
    return np.array(chosen, np.int32)


def test_lru_ranks_by_the_last_use_alone():
    routes, policy = some_routes(1500), LeastRecentlyUsed(EXPERTS)
    last_use = np.full(EXPERTS, -1)
    for at, row in enumerate(routes):
        policy.observe(row[None])
        last_use[row] = at
    assert last_use.min() == -1 and 0 < last_use[last_use >= 0].min() < 500
    later = np.subtract.outer(last_use, last_use)
    assert (np.sign(np.subtract.outer(policy.scores, policy.scores)) == np.sign(later)).all()


def test_a_fixed_profile_counts_the_first_tokens_and_no_others():
    routes, policy = some_routes(PROFILE_TOKENS + 300), FixedProfile(EXPERTS)
    for rows in np.array_split(routes, 9):
        policy.observe(rows)
    expected = np.bincount(routes[:PROFILE_TOKENS].ravel(), minlength=EXPERTS)
    assert policy.scores.tolist() == expected.tolist()


@pytest.mark.parametrize("spec", cache_policies(), ids=lambda spec: spec.name)
def test_neither_grouping_rows_nor_a_restart_changes_the_scores(spec, tmp_path):
    routes = some_routes(PROFILE_TOKENS + 100)
    in_turn, before, after = (spec.create(EXPERTS) for _ in range(3))
    for row in routes:
        in_turn.observe(row[None])
    before.observe(routes[:600])
    save_profile(before, tmp_path / "profile.json")
    load_profile(after, tmp_path / "profile.json")
    after.observe(routes[600:])
    assert in_turn.scores.max() > 1
    np.testing.assert_allclose(after.scores, in_turn.scores, rtol=1e-3, atol=1e-3)
