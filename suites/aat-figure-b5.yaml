# Figure B.5 of the AAT paper: limited interaction. AdvRL-GAN gets about 1,000 and about 10,000 episodes, counted at
# 2,000 steps each. The paper's AGC, which restarts after each 1,000, is not built.
name: aat-figure-b5
victims:
  atari:
    train:
      env: [ALE/Seaquest-v5, ALE/Qbert-v5]
      algorithm: [ppo]
      network: mnih2013
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: AAT, aat: {preset: paper, checks: 10, data: &data {episodes: 10000, shard: 200, mix: [fgsm, edge, skip, st, random]}}}
  - {label: BCQ, bcq: {updates: 100000, data: *data}}
  - {label: AdvRL-GAN for a day, advrl_gan: {train_steps: 2000000}}
  - {label: AGO, advrl_gan: {train_steps: 20000000}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
presets:
  small:
    attacks.bcq: {updates: 200, data: {episodes: 40}}
    attacks.2.advrl_gan.train_steps: 2048
    attacks.3.advrl_gan.train_steps: 20480
