"""The algorithms that can start from a trained policy, and train with a defence."""

from typing import ClassVar

from feint.base.errors import InputError, located
from feint.hardening.defenses import NamedHardening, Task
from feint.training.base import Training
from feint.victims import load_policy
from feint.victims.inspection import Traits, inspect_policy
from feint.victims.policy import Policy


class HardenableTraining(Training):
    start_needs: ClassVar[str]

    start: str | None = None
    """Go on training this policy, given as under `load`. It keeps its own network and its frozen normaliser."""
    defense: NamedHardening | None = None
    """`{adversarial: {eps: 0.1}}`, `{sa_mdp: {...}}` or `{alternating: {...}}`. Evaluations are then attacked."""

    @property
    def start_from(self) -> str | None:
        return self.start

    @property
    def hardening(self) -> NamedHardening | None:
        return self.defense

    def to_train(self) -> Policy:
        """On vectors, a seed gives the weights that it gives RLlib's default module."""
        return self.untrained() if self.start or self.pixels else self.build()

    def loaded(self) -> Policy:
        """The suite has checked by now that a download is trusted."""
        assert self.start
        return load_policy(self.start, self.env, trust_remote_code=True)[0]

    def traits(self) -> Traits:
        traits = super().traits()
        normalized = self.normalize
        if self.start:
            with located("start"):
                self._check_start(policy := self.loaded())
            normalized = policy.normalizer is not None
        if self.defense:
            with located("defense"):
                self.defense.settings.check(Task(self.env, self.steps, self.seed, traits.offers), normalized)
        return traits

    def _check_start(self, policy: Policy) -> None:
        if self.normalize or self.network:
            raise InputError("the policy brings its own network and normaliser; leave out `network` and `normalize`")
        own = policy.recipe.view()
        for key in (key for key, value in self.env.view().items() if own.get(key) != value):
            raise InputError(f"its {key} is {own.get(key)!r}; give `env` the same")
        if missing := {"gradients", self.start_needs} - inspect_policy(policy).offers:
            raise InputError(
                f"{self.algorithm} needs {min(missing).replace('_', ' ')}, and it has none; choose another"
            )
        if policy.initial_memory(1) is not None or not list(policy.parameters()):
            raise InputError("only a torch network without memory can be trained on; train from scratch")
