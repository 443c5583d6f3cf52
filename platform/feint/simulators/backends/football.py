"""Google Research Football through EnvPool: `football/SCENARIO`. One player is controlled, and a goal pays ±1.

It shows the minimap: a plane each for the two teams, the ball and the controlled player.
"""

from dataclasses import replace

from feint.base.errors import InputError, needs_extra, unknown
from feint.simulators.protocol import Batched
from feint.simulators.recipe import Recipe


def by_id(recipe: Recipe) -> Batched:
    if recipe.kwargs:
        raise InputError("a football scenario takes no `kwargs`; leave them out")
    with needs_extra("football"):
        import envpool
    from feint.simulators.backends.envpool import by_function

    tasks = {
        task.partition("/")[2].removesuffix("-v1"): task for task in envpool.list_all_envs() if "gfootball/" in task
    }
    scenario = recipe.id.removeprefix("football/")
    if scenario not in tasks:
        raise unknown("scenario", scenario, tasks)
    # Making an engine lasts as long as a whole episode of the academy.
    backend = by_function(recipe, envpool.make_gymnasium(tasks[scenario]), keeps_for_fitting=True)
    # The engine plays one step more than it says.
    return replace(backend, limit=backend.limit and backend.limit + 1)
