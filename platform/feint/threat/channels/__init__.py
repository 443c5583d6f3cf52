"""A channel turns an attack's proposal into what is delivered, and measures it."""

import gymnasium

from feint.base.trees import Tree
from feint.threat import Threat
from feint.threat.channels.action import ActionError, ReplacedAction
from feint.threat.channels.base import Channel
from feint.threat.channels.observation import ObservationError
from feint.threat.channels.stale import Delay, Dropout
from feint.threat.units import surface_under


def channel_under(
    threat: Threat, spaces: tuple[gymnasium.Space, gymnasium.Space], units: Tree, stacked: bool
) -> Channel:
    """`spaces` are of observations and of actions, and `units` the deviation of the victim's normaliser, if any.

    Raises `InputError` if the threat does not fit the spaces.
    """
    observations, actions = spaces
    match threat.channel:
        case "delay":
            return Delay(threat, observations)
        case "dropout":
            return Dropout(threat, observations)
        case "action" if isinstance(actions, gymnasium.spaces.Box):
            return ActionError(threat, actions)
        case "action":
            return ReplacedAction(threat, actions)
    return ObservationError(threat, surface_under(threat, observations, units, stacked))
