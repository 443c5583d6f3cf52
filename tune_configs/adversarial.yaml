# Adversarial training: its attack, the share of observations that are attacked, and how fast ε rises.
suite: robust-ppo
tunes: defense
set:
  victims.ppo.train.defense: {adversarial: {eps: 0.075}}
space:
  victims.ppo.train.defense.adversarial.attack: [fgsm, pgd]
  victims.ppo.train.defense.adversarial.share: [0.5, 1]
  victims.ppo.train.defense.adversarial.ramp: [0.3, 0.75]
repeats: 3
presets:
  small:
    repeats: 1
    set:
      victims.ppo.train.env: {id: CartPole-v1, kwargs: {max_episode_steps: 200}}
      victims.ppo.train.steps: 80000
      victims.ppo.train.normalize: false
      victims.ppo.train.lr: 0.001
      victims.ppo.train.defense: {adversarial: {eps: 0.1}}
      threats.eps: 0.1
      episodes: 10
