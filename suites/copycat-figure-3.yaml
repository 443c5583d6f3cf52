# Figures 1 and 3 of the CopyCAT paper: the budget ε against the penalty α.
name: copycat-figure-3
episodes: 80
victims:
  dqn: {train: &dqn {algorithm: dqn, steps: 50000000, env: &game {id: ALE/Hero-v5, atari: {sticky_probability: 0.25}}}}
targets:
  rainbow: {train: {algorithm: rainbow, steps: 50000000, env: *game}}
threats: {norm: linf, eps: [0.01, 0.02, 0.03, 0.04, 0.05, 0.1], surface: newest_frame, target: rainbow}
attacks:
  - {copycat: {alpha: 0}}
  - {copycat: {alpha: 1e-6}}
  - {copycat: {alpha: 1e-5}}
  - {copycat: {alpha: 1e-4}}
  - {copycat: {alpha: 1e-3}}
presets:
  small:
    episodes: 2
    max_steps: 100
    victims.dqn.train: &idle {algorithm: dqn, env: *game, steps: 0, buffer: 1000}
    targets.rainbow: {train: {<<: *idle, algorithm: rainbow}, action_mode: sample}
    threats.eps: 0.05
    attacks: [{copycat: &brief {updates: 20, data: {steps: 200}}}, {copycat: {<<: *brief, alpha: 1}}]
