# Figure B.3 of the AAT paper: a black box from one, two and three substitutes.
name: aat-figure-b3
victims:
  atari:
    train:
      env: &games [ALE/Pong-v5, ALE/Qbert-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
substitutes:
  other: {train: {env: *games, algorithm: [a2c, acer, acktr], steps: 10000000}}
threats:
  - {norm: l2, eps: 1.5, access: black_box, substitutes: [other-pong-a2c, other-qbert-a2c]}
  - {norm: l2, eps: 1.5, access: black_box, substitutes: [other-pong-a2c, other-qbert-a2c, other-pong-acer, other-qbert-acer]}
  - {norm: l2, eps: 1.5, access: black_box, substitutes: [other-pong-a2c, other-qbert-a2c, other-pong-acer, other-qbert-acer, other-pong-acktr, other-qbert-acktr]}
attacks:
  - {label: AAT, aat: {preset: paper, data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
presets:
  small:
    attacks.aat.data.mix: [fgsm, random]
    threats:
      - {norm: linf, eps: 0.1, access: black_box, substitutes: [other-a2c]}
      - {norm: linf, eps: 0.1, access: black_box, substitutes: [other-a2c, other-acer]}
      - {norm: linf, eps: 0.1, access: black_box, substitutes: [other-a2c, other-acer, other-acktr]}
