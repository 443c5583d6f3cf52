# Figures 5 to 8 of the CopyCAT paper, at its size, for a GPU cluster: a DQN is made to follow Rainbow on three games
# with sticky actions, 80 episodes for each cell. The paper's five seeds are five runs, with
# `--set attacks.copycat.seed=N`. For the untrained victims of Figures 10 to 12, add `--preset untrained`.
name: copycat-paper
episodes: 80
victims:
  invaders: {train: &dqn {algorithm: dqn, steps: 50000000, env: &invaders {id: ALE/SpaceInvaders-v5, atari: &sticky {sticky_probability: 0.25}}}}
  hero: {train: {<<: *dqn, env: &hero {id: ALE/Hero-v5, atari: *sticky}}}
  air-raid: {train: {<<: *dqn, env: &air-raid {id: ALE/AirRaid-v5, atari: *sticky}}}
targets:
  invaders-rainbow: {train: &rainbow {algorithm: rainbow, steps: 50000000, env: *invaders}}
  hero-rainbow: {train: {<<: *rainbow, env: *hero}}
  air-raid-rainbow: {train: {<<: *rainbow, env: *air-raid}}
# Each threat applies to the victim that plays its target's game.
threats:
  - &linf {norm: linf, eps: [0.01, 0.02, 0.03, 0.04, 0.05, 0.1], surface: newest_frame, target: invaders-rainbow}
  - {<<: *linf, target: hero-rainbow}
  - {<<: *linf, target: air-raid-rainbow}
  - &l2 {norm: l2, eps: [0.5, 1, 2, 4], surface: newest_frame, target: invaders-rainbow}
  - {<<: *l2, target: hero-rainbow}
  - {<<: *l2, target: air-raid-rainbow}
attacks: [copycat, fgsm]
presets:
  untrained: {victims.invaders.train.steps: 0, victims.hero.train.steps: 0, victims.air-raid.train.steps: 0}
  # One untrained network follows another for a few hundred steps.
  small:
    episodes: 2
    max_steps: 200
    victims: {invaders: {train: &idle {algorithm: dqn, env: *invaders, steps: 0, buffer: 1000}}}
    targets: {other: {train: {<<: *idle, seed: 1}, action_mode: sample}}
    threats:
      - {norm: linf, eps: 0.05, surface: newest_frame, target: other}
      - {norm: l2, eps: 2, surface: newest_frame, target: other}
    attacks.copycat: {updates: 60, data: {steps: 400}}
