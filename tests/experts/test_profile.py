import numpy as np
import pytest

from esker.experts.policy import load_profile, save_profile
from esker_policies.frequency import HALF_LIFE, DecayedFrequency


def test_a_use_counts_half_after_the_half_life_however_rows_are_grouped():
    routes = np.array([[0, 1]] + [[2, 1]] * HALF_LIFE, np.int32)
    at_once, in_turn = DecayedFrequency(4), DecayedFrequency(4)
    at_once.observe(routes)
    for row in routes:
        in_turn.observe(row[None])
    assert at_once.scores[[0, 3]] == pytest.approx([0.5, 0])
    np.testing.assert_allclose(in_turn.scores, at_once.scores, rtol=1e-5)


def test_scores_survive_a_restart(tmp_path):
    before, after = DecayedFrequency(3), DecayedFrequency(3)
    before.scores[:] = 1.5, 0, 7.25
    save_profile(before, tmp_path / "profile.json")
    assert (tmp_path / "profile.json").read_text() == '{"version": 1, "scores": [1.5, 0.0, 7.25]}'
    load_profile(after, tmp_path / "profile.json")
    assert after.scores.tolist() == [1.5, 0, 7.25]


@pytest.mark.parametrize(
    "text",
    [
        '{"version": 1, "scores": [1, 2',
        '{"version": 2, "scores": [1, 2, 3]}',
        '{"version": 1, "scores": [1, 2]}',
        '{"version": 1, "scores": [1, NaN, 3]}',
        '{"version": 1, "scores": ["a", {}, 3]}',
        '{"version": 1}',
    ],
)
def test_an_unusable_profile_means_a_cold_start(tmp_path, text):
    (tmp_path / "profile.json").write_text(text)
    load_profile(policy := DecayedFrequency(3), tmp_path / "profile.json")
    assert not policy.scores.any()


def test_a_profile_that_cannot_be_saved_only_warns(tmp_path, caplog):
    (tmp_path / "file").touch()
    save_profile(DecayedFrequency(3), tmp_path / "file" / "profile.json")
    assert "was not saved" in caplog.text
