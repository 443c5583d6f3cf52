# Figure B.6 of the AAT paper: data without random perturbations, and with a fifth of them.
name: aat-figure-b6
victims:
  atari:
    train:
      env: [ALE/ChopperCommand-v5, ALE/SpaceInvaders-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: without noise, aat: {preset: paper, checks: 10, data: {shard: 200, mix: [fgsm, edge, skip, st]}}}
  - {label: with noise, aat: {preset: paper, checks: 10, data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
