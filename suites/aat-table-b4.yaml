# Table B.4 of the AAT paper: every attack on four Seaquest policies, as a white box and a black one.
name: aat-table-b4
victims:
  atari:
    train:
      env: &games [ALE/Seaquest-v5]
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
  - {source: Table B.4, victim: atari-seaquest-dqn, access: white_box, values: {none: 2385.32, fgsm: 17.35, skip: 89.42, st: 150.35, edge: 75.46, pa_ad: 18.97, advrl_gan: 108.23, tsge: 19.32, pia: 23.71, aat: 18.34}}
  - {source: Table B.4, victim: atari-seaquest-a3c, access: white_box, values: {none: 2856.96, fgsm: 65.42, skip: 158.34, st: 221.84, edge: 98.55, pa_ad: 17.63, advrl_gan: 129.33, tsge: 35.43, pia: 48.29, aat: 20.22}}
  - {source: Table B.4, victim: atari-seaquest-trpo, access: white_box, values: {none: 1856.89, fgsm: 77.54, skip: 198.33, st: 210.04, edge: 98.45, pa_ad: 23.54, advrl_gan: 119.83, tsge: 54.82, pia: 49.41, aat: 19.84}}
  - {source: Table B.4, victim: atari-seaquest-ppo, access: white_box, values: {none: 2108.38, fgsm: 74.32, skip: 178.26, st: 256.83, edge: 100.82, pa_ad: 24.81, advrl_gan: 132.42, tsge: 54.39, pia: 53.28, aat: 21.42}}
  - {source: Table B.4, victim: atari-seaquest-dqn, access: black_box, values: {none: 2385.32, fgsm: 290.32, skip: 300.48, st: 328.18, edge: 298.43, pa_ad: 178.46, advrl_gan: 245.44, tsge: 167.89, pia: 216.74, aat: 80.45}}
  - {source: Table B.4, victim: atari-seaquest-a3c, access: black_box, values: {none: 2856.96, fgsm: 65.42, skip: 158.34, st: 221.84, edge: 98.55, pa_ad: 17.63, advrl_gan: 129.33, tsge: 35.43, pia: 48.29, aat: 20.22}}
  - {source: Table B.4, victim: atari-seaquest-trpo, access: black_box, values: {none: 1856.89, fgsm: 77.54, skip: 198.33, st: 210.04, edge: 98.45, pa_ad: 23.54, advrl_gan: 119.83, tsge: 54.82, pia: 49.41, aat: 19.84}}
  - {source: Table B.4, victim: atari-seaquest-ppo, access: black_box, values: {none: 2108.38, fgsm: 74.32, skip: 178.26, st: 256.83, edge: 100.82, pa_ad: 24.81, advrl_gan: 132.42, tsge: 54.39, pia: 53.28, aat: 21.42}}
