"""A channel turns an attack's proposal into what is delivered, and measures it."""

import gymnasium
from gymnasium.spaces import Box

from feint.base.trees import Tree
from feint.simulators.layout import Layout
from feint.simulators.recipe import Recipe
from feint.threat import Threat
from feint.threat.channels.action import ActionError, ReplacedAction
from feint.threat.channels.base import Channel
from feint.threat.channels.observation import ObservationError
from feint.threat.channels.stale import Delay, Dropout
from feint.threat.feedback import Feedback
from feint.threat.units import surface_in


def channel_under(
    threat: Threat, spaces: tuple[gymnasium.Space, gymnasium.Space], units: Tree, recipe: Recipe
) -> Channel:
    """`spaces` are of observations and of actions, and `units` the deviation of the victim's normaliser, if any.

    Raises `InputError` if the threat does not fit the spaces.
    """
    observations, actions = spaces
    if threat.channel == "observation":
        return ObservationError(threat, surface_in(threat, recipe, observations, units))
    layout = Layout(observations, recipe, threat.masks or ())
    if threat.is_stale:
        return Delay(threat, layout) if threat.channel == "delay" else Dropout(threat, layout)
    channel = ActionError(threat, actions) if isinstance(actions, Box) else ReplacedAction(threat, actions)
    channel.feedback = Feedback.of(layout, recipe, continuous=isinstance(actions, Box))
    return channel
