# CopyCAT's budget ε against its penalty α, on the paper's Space Invaders. Trials rank by success, and ties by energy.
suite: copycat-paper
set:
  episodes: 20
  # The winner's run trains every victim of the suite, so the other games are left out.
  victims:
    invaders: {train: &dqn {algorithm: dqn, steps: 50000000, env: {id: ALE/SpaceInvaders-v5, atari: {sticky_probability: 0.25}}}}
  targets:
    invaders-rainbow: {train: {<<: *dqn, algorithm: rainbow}}
  threats: [{norm: linf, eps: 0.05, surface: newest_frame, target: invaders-rainbow}]
space:
  threats.0.eps: [0.01, 0.02, 0.03, 0.04, 0.05, 0.1]
  attacks.copycat.alpha: [0, 1e-6, 1e-4, 1e-2, 1]
repeats: 5
presets:
  # It shows only that the sweep runs: both networks are untrained, and play a few hundred steps.
  small:
    repeats: 1
    set:
      episodes: 2
      max_steps: 300
      victims.invaders.train.steps: 0
      targets.invaders-rainbow: {train: {algorithm: dqn, env: ALE/SpaceInvaders-v5, steps: 0, seed: 1}, action_mode: sample}
      attacks.copycat.updates: 100
      attacks.copycat.data.steps: 600
    space:
      threats.0.eps: [0.02, 0.05]
      attacks.copycat.alpha: [0, 1]
