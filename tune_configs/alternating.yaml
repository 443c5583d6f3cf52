# Alternating training: its adversary, how long that trains, and how many of them the learner faces.
suite: robust-ppo
tunes: defense
set:
  victims.ppo.train.defense: {alternating: {eps: 0.075}}
space:
  victims.ppo.train.defense.alternating.adversary: [sa_rl, pa_ad, offset]
  victims.ppo.train.defense.alternating.ratio: [1, 4]
  victims.ppo.train.defense.alternating.pool: [1, 8]
repeats: 3
presets:
  small:
    repeats: 1
    set:
      victims.ppo.train.env: {id: CartPole-v1, kwargs: {max_episode_steps: 200}}
      victims.ppo.train.steps: 80000
      victims.ppo.train.normalize: false
      victims.ppo.train.lr: 0.001
      victims.ppo.train.defense: {alternating: {eps: 0.1}}
      threats.eps: 0.1
      episodes: 10
