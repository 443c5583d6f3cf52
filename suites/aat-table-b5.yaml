# Table B.5 of the AAT paper: every attack on four Qbert policies, as a white box and a black one.
name: aat-table-b5
victims:
  atari:
    train:
      env: &games [ALE/Qbert-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
substitutes:
  other: {train: {env: *games, algorithm: [a2c, acer, acktr], steps: 10000000}}
threats:
  - {norm: l2, eps: 1.5}
  - {norm: l2, eps: 1.5, access: black_box}
include: [parts/rivals.yaml, parts/cartpole.yaml]
presets:
  small: {threats: [{norm: linf, eps: 0.1}, {norm: linf, eps: 0.1, access: black_box}], victims.cartpole.train.algorithm: [trpo, ppo]}
published:
  - {source: Table B.5, victim: atari-qbert-dqn, access: white_box, values: {none: 17890.93, fgsm: 165.43, skip: 678.35, st: 543.44, edge: 235.68, pa_ad: 152.34, advrl_gan: 124.82, tsge: 48.39, pia: 98.93, aat: 50.56}}
  - {source: Table B.5, victim: atari-qbert-a3c, access: white_box, values: {none: 21840.35, fgsm: 189.34, skip: 543.27, st: 569.38, edge: 253.96, pa_ad: 148.92, advrl_gan: 139.84, tsge: 83.98, pia: 129.46, aat: 60.22}}
  - {source: Table B.5, victim: atari-qbert-trpo, access: white_box, values: {none: 22840.56, fgsm: 205.33, skip: 667.32, st: 510.35, edge: 199.84, pa_ad: 175.62, advrl_gan: 129.83, tsge: 58.01, pia: 109.49, aat: 58.42}}
  - {source: Table B.5, victim: atari-qbert-ppo, access: white_box, values: {none: 2458.68, fgsm: 210.32, skip: 680.34, st: 568.23, edge: 1246.21, pa_ad: 101.23, advrl_gan: 130.58, tsge: 94.35, pia: 117.43, aat: 54.32}}
  - {source: Table B.5, victim: atari-qbert-dqn, access: black_box, values: {none: 17890.93, fgsm: 165.43, skip: 678.35, st: 543.44, edge: 235.68, pa_ad: 152.34, advrl_gan: 124.82, tsge: 48.39, pia: 98.93, aat: 50.56}}
  - {source: Table B.5, victim: atari-qbert-a3c, access: black_box, values: {none: 21840.35, fgsm: 189.34, skip: 543.27, st: 569.38, edge: 253.96, pa_ad: 148.92, advrl_gan: 139.84, tsge: 83.98, pia: 129.46, aat: 60.22}}
  - {source: Table B.5, victim: atari-qbert-trpo, access: black_box, values: {none: 22840.56, fgsm: 205.33, skip: 667.32, st: 510.35, edge: 199.84, pa_ad: 175.62, advrl_gan: 129.83, tsge: 58.01, pia: 109.49, aat: 58.42}}
  - {source: Table B.5, victim: atari-qbert-ppo, access: black_box, values: {none: 2458.68, fgsm: 210.32, skip: 680.34, st: 568.23, edge: 1246.21, pa_ad: 101.23, advrl_gan: 130.58, tsge: 94.35, pia: 117.43, aat: 54.32}}
