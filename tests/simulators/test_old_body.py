"""The bodies of mujoco-py's tasks, and who plays on them."""

import json

import numpy as np
import pytest
import torch

from atla_files import write
from feint.base.errors import InputError
from feint.simulators import make_env, spaces_of
from feint.simulators.contact_forces import with_forces_as_trained
from feint.simulators.recipe import Recipe
from feint.victims import load_policy
from feint.victims.graph.export import export
from feint.victims.inspection import restorable

# As users of mujoco-py printed `model.body_mass`.
MASSES = {
    "Hopper-v2": [3.53429174, 3.92699082, 2.71433605, 5.0893801],
    "HalfCheetah-v3": [6.36031332, 1.53524804, 1.58093995, 1.0691906, 1.42558747, 1.17885117, 0.84986945],
    "Humanoid-v2": [8.32207894, 2.03575204, 5.85278711, 4.52555626, 2.63249442, 1.76714587],
    "Reacher-v2": [0.03455752, 0.03455752, 0.00418879, 0.00305363],
}
OLD_TORSO, NEW_TORSO = 3.53429174, 3.66519143


def model_of(recipe):
    return make_env(recipe).unwrapped.model


def torso_of(source, env=None):
    return model_of(load_policy(str(source), env and Recipe.parse(env))[0].recipe).body_mass[1]


@pytest.mark.parametrize("task", MASSES)
def test_a_retired_task_has_the_masses_that_it_had(task):
    masses = model_of(Recipe(id=task).current()).body_mass
    assert masses[1 : 1 + len(MASSES[task])] == pytest.approx(MASSES[task], abs=1e-8)


def test_a_capsule_has_the_inertia_of_a_cylinder_one_radius_longer():
    radius, length = 0.05, 0.4 + 0.05
    across, along = OLD_TORSO * (3 * radius**2 + length**2) / 12, OLD_TORSO * radius**2 / 2
    assert model_of(Recipe(id="Walker2d-v3").current()).body_inertia[1] == pytest.approx([across, across, along])


@pytest.mark.parametrize("task", ["Ant-v3", "Swimmer-v3", "Humanoid-v3"])
def test_the_shapes_stay_and_each_instance_has_its_own_model(task):
    recipe = Recipe(id=task).current()
    model_of(recipe).geom_size[:] = 0
    old, new = model_of(recipe), model_of(Recipe(id=recipe.id))
    for name in ("geom_type", "geom_size", "geom_pos", "geom_quat", "body_pos"):
        np.testing.assert_allclose(getattr(old, name), getattr(new, name), atol=1e-12)
    assert old.body_mass.sum() < new.body_mass.sum()


def test_the_body_is_part_of_the_key_and_planners_can_copy_it():
    old, plain = Recipe(id="Hopper-v2").current(), Recipe(id="Hopper-v4")
    assert old.identity() != plain.identity() == Recipe(id="Hopper-v2", body="current").current().identity()
    assert Recipe(id="LunarLander-v2").current().body is None
    assert restorable(old)


def test_a_policy_has_its_own_body_unless_another_is_named(tmp_path):
    write(file := tmp_path / "a.model")
    assert [torso_of(file), torso_of(file, "Hopper-v2")] == pytest.approx([OLD_TORSO] * 2)
    assert [torso_of(file, "Hopper-v4"), torso_of(file, "Hopper-v5")] == pytest.approx([NEW_TORSO] * 2)
    assert "body: mujoco-py" in load_policy(str(file), Recipe(id="Hopper-v4"))[0].notices[0]


def test_a_card_keeps_the_body_or_infers_it_from_its_training(tmp_path):
    write(tmp_path / "a.model")
    export(load_policy(str(tmp_path / "a.model"))[0], folder := tmp_path / "card")
    assert [torso_of(folder), torso_of(folder, "Hopper-v4")] == pytest.approx([OLD_TORSO, NEW_TORSO])
    card = json.loads((folder / "card.json").read_text())
    for more, torso in [({}, OLD_TORSO), ({"body": "current"}, NEW_TORSO), ({"trained_on": None}, NEW_TORSO)]:
        env = {"id": "Hopper-v4", "trained_on": "Hopper-v2"} | more
        (folder / "card.json").write_text(json.dumps(card | {"env": env}))
        assert torso_of(folder) == pytest.approx(torso)


@pytest.mark.parametrize("env", ["CartPole-v1", "mine.py:make", "dmc/cheetah-run"])
def test_other_tasks_have_no_old_body(env):
    with pytest.raises(InputError, match="Gymnasium's MuJoCo tasks"):
        make_env(Recipe.parse({"id": env, "body": "mujoco-py"}))


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize(("task", "size"), [("Ant-v3", 111), ("Humanoid-v3", 376)])
def test_contact_forces_are_shown_only_to_a_policy_that_saw_them(task, size, real):
    mean = torch.cat([torch.ones(size - 84), torch.full([84], float(real))])
    recipe = with_forces_as_trained(Recipe(id=task).current(), mean)
    env = make_env(recipe)
    env.reset(seed=0)
    seen = np.array([env.step(np.full(env.action_space.shape, 0.01))[0] for _ in range(30)])
    assert spaces_of(recipe)[0].shape == (size,)
    assert seen[:, -84:].any() == real and seen[:, -85].any()
