"""Whether replies should follow each other through the stages in groups, or go as one window.

Groups keep every stage at work, but each reads the dense weights again. So both ways are timed.
"""

from collections import defaultdict

_TRIAL_ROUNDS = 16
_UNTIMED_ROUNDS = 3
"""Of each way's trial, in which graphs are built and the stages fill."""
_ROUNDS_BETWEEN_TRIALS = 1024
_LEAST_GAIN = 1.03


class _Trial:
    def __init__(self) -> None:
        self.rounds = 0
        self.tokens, self.seconds = [0, 0], [0.0, 0.0]
        """As one window, and in groups."""


class Staggering:
    def __init__(self) -> None:
        self._trials = defaultdict[int, _Trial](_Trial)

    def pays(self, replies: int) -> bool:
        trial = self._trials[replies]
        if trial.rounds < 2 * _TRIAL_ROUNDS:
            return trial.rounds >= _TRIAL_ROUNDS
        return trial.tokens[1] * trial.seconds[0] > _LEAST_GAIN * trial.tokens[0] * trial.seconds[1]

    def note(self, replies: int, tokens: int, seconds: float) -> None:
        """A round that went as `pays` said."""
        trial = self._trials[replies]
        way, within = divmod(trial.rounds, _TRIAL_ROUNDS)
        if way < 2 and within >= _UNTIMED_ROUNDS:
            trial.tokens[way] += tokens
            trial.seconds[way] += seconds
        trial.rounds += 1
        if trial.rounds == _ROUNDS_BETWEEN_TRIALS:
            del self._trials[replies]
