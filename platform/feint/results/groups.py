"""Which victims count as seeds of one method: those of one `group`, and those that a suite trained in one way."""

import json
from collections import Counter
from typing import Any

from ruamel.yaml import YAML

from feint.results.grouping import grouped


def families_of(suite_text: str) -> dict[str, str]:
    """The family of each ungrouped victim that was trained as another was, but for the seed and the environment's id.

    `suite_text` is the run's `suite.yaml`, which has every default written out.
    """
    victims = YAML(typ="safe", pure=True).load(suite_text).get("victims", {})
    trained = {name: source["train"] for name, source in victims.items() if "train" in source and "group" not in source}
    by_training = grouped((_method(training), name) for name, training in trained.items())
    families = [(_shared_name(members), members) for members in by_training.values() if len(members) > 1]
    uses = Counter([name for name, _ in families] + [source.get("group") for source in victims.values()])
    return {
        member: name if name and uses[name] == 1 else ", ".join(members)
        for name, members in families
        for member in members
    }


def _method(training: dict[str, Any]) -> str:
    return json.dumps(training | {"seed": None, "env": training["env"] | {"id": None}}, sort_keys=True)


def _shared_name(names: list[str]) -> str:
    """`x-pong-dqn-0` and `x-qbert-dqn-1` share `x-dqn`."""
    first, *others = (name.split("-") for name in names)
    return "-".join(word for word in first if all(word in other for other in others))
