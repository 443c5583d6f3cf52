"""AAT, the advantage-based adversarial transformer (He et al., arXiv 2602.19582). Equation numbers are the paper's.

attention.py   multi-scale causal self-attention, Eq. 2–5
network.py     the encoder, the blocks, the advantage predictor and the head, put together
critics.py     stage 1 of Algorithm 1: Q, V and the advantage, Eq. 9–11
training.py    stage 2: the generator and the predictor, Eq. 6–8 and 12–15
attacker.py    stage 3: one cached step at a time
"""

from feint.attacks.aat.attacker import Stepwise
from feint.attacks.aat.conditions import ReturnsToGo
from feint.attacks.aat.network import Generator
from feint.attacks.aat.settings import AATSettings
from feint.attacks.aat.training import train
from feint.learning.stage import Fitting, Product
from feint.rollout.arena import Arena


class AAT(AATSettings):
    """He et al.: a transformer that learns from other attacks' trajectories, then needs one forward pass a step."""

    def fit(self, fitting: Fitting) -> Product:
        return train(self, fitting)

    def attacker(self, product: Product, arena: Arena) -> Stepwise:
        generator = Generator(self, arena)
        generator.load_state_dict(product.tensors)
        returns = product.facts.get("returns_to_go")
        return Stepwise(generator.eval(), ReturnsToGo(*returns) if returns else None)
