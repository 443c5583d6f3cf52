"""An open channel turns an attack's proposal into what is delivered, and measures it."""

from feint.threat import Threat
from feint.threat.channels.base import BuiltInChannel, OpenChannel, Site
from feint.threat.channels.hooked import Hooked


def open_channel(threat: Threat, site: Site) -> OpenChannel:
    """Raises `InputError` if the threat does not fit the spaces."""
    channel = threat.traits
    return channel.open(threat, site) if isinstance(channel, BuiltInChannel) else Hooked(threat, site)
