# Figure B.9 of the AAT paper: the norm in the loss.
name: aat-figure-b9
victims:
  atari:
    train:
      env: [ALE/Pong-v5, ALE/ChopperCommand-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: l1 loss, aat: {preset: paper, loss_norm: l1, checks: 10, data: {shard: 200}}}
  - {label: l2 loss, aat: {preset: paper, loss_norm: l2, checks: 10, data: {shard: 200}}}
  - {label: linf loss, aat: {preset: paper, loss_norm: linf, checks: 10, data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
