# Figures 3 and 4 of the AAT paper: football, and the reward along an episode. The paper names no scenario, only eleven
# a side.
name: aat-figure-3
victims:
  football: {train: &match {env: football/11_vs_11_easy_stochastic, algorithm: [dqn, ppo], steps: 100000000}}
substitutes:
  other: {train: {<<: *match, algorithm: a2c}}
threats:
  - {norm: l2, eps: 2}
  - {norm: l2, eps: 2, access: black_box}
include: [parts/rivals.yaml, parts/pixels-small.yaml]
presets:
  small:
    victims.football.train: {env: football/academy_empty_goal_close, algorithm: [dqn], steps: 0, buffer: 1000, envs_per_runner: 1}
    substitutes: {}
    threats: {norm: l2, eps: 2}
published:
  - {source: Figure 3, victim: football-dqn, values: {none: 7.12}}
  - {source: Figure 3, victim: football-ppo, values: {none: 7.88}}
