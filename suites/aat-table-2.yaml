# Table II of the AAT paper: every attack on four Breakout policies, as a white box and a black one.
name: aat-table-2
victims:
  atari:
    train:
      env: &games [ALE/Breakout-v5]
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
  - {source: Table II, victim: atari-breakout-dqn, access: white_box, values: {none: 355.83, fgsm: 34.3, skip: 31.45, st: 57.68, edge: 43.26, pa_ad: 46.35, advrl_gan: 32.44, tsge: 6.42, pia: 35.17, aat: 6.56}}
  - {source: Table II, victim: atari-breakout-a3c, access: white_box, values: {none: 384.52, fgsm: 35.45, skip: 32.46, st: 55.44, edge: 46.32, pa_ad: 53.87, advrl_gan: 9.11, tsge: 15.29, pia: 27.84, aat: 8.21}}
  - {source: Table II, victim: atari-breakout-trpo, access: white_box, values: {none: 415.64, fgsm: 34.58, skip: 38.79, st: 58.47, edge: 44.89, pa_ad: 47.96, advrl_gan: 33.98, tsge: 25.46, pia: 40.51, aat: 5.98}}
  - {source: Table II, victim: atari-breakout-ppo, access: white_box, values: {none: 426.58, fgsm: 40.56, skip: 38.42, st: 44.36, edge: 50.33, pa_ad: 65.73, advrl_gan: 38.21, tsge: 34.32, pia: 53.47, aat: 6.88}}
  - {source: Table II, victim: atari-breakout-dqn, access: black_box, values: {none: 355.83, fgsm: 118.32, skip: 88.46, st: 68.32, edge: 56.88, pa_ad: 98.48, advrl_gan: 40.6, tsge: 43.73, pia: 53.45, aat: 28.32}}
  - {source: Table II, victim: atari-breakout-a3c, access: black_box, values: {none: 384.52, fgsm: 120.42, skip: 90.34, st: 68.21, edge: 60.36, pa_ad: 123.63, advrl_gan: 45.28, tsge: 53.46, pia: 48.72, aat: 20.36}}
  - {source: Table II, victim: atari-breakout-trpo, access: black_box, values: {none: 412.64, fgsm: 128.24, skip: 92.34, st: 70.24, edge: 59.86, pa_ad: 113.74, advrl_gan: 46.68, tsge: 52.61, pia: 63.47, aat: 22.22}}
  - {source: Table II, victim: atari-breakout-ppo, access: black_box, values: {none: 426.58, fgsm: 130.26, skip: 95.42, st: 69.21, edge: 60.84, pa_ad: 99.87, advrl_gan: 48.23, tsge: 89.36, pia: 100.47, aat: 20.21}}
