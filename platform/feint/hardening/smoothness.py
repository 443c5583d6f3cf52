"""How hard PPO penalises an action that changes within the budget."""

_FIRST, _MOST = 0.1, 3.0
_FACTOR = 3
_DISCRETE = 0.03
"""It does not rise, since flatter logits would satisfy it and leave every greedy action as it was."""


class Smoothness:
    """The weight rises for as long as the task allows.

    Some tasks allow none. To hold a pendulum up on a wrong angle takes a high gain, which the penalty takes away.
    """

    def __init__(self, *, continuous: bool) -> None:
        self.weight = _FIRST if continuous else _DISCRETE
        self._most = _MOST if continuous else _DISCRETE
        self._of_the_best = 0.0

    def review(self, *, keeps_clean: bool, is_best: bool) -> None:
        """After a round that costs clean return, the weight is never again above that which trained the best round."""
        if is_best:
            self._of_the_best = self.weight
        if not keeps_clean:
            self._most = min(self._of_the_best, self.weight / _FACTOR)
        self.weight = min(self.weight * _FACTOR, self._most)
