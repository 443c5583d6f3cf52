# Table B.2 of the AAT paper: every attack on four Pong policies, as a white box and a black one.
name: aat-table-b2
victims:
  atari:
    train:
      env: &games [ALE/Pong-v5]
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
  - {source: Table B.2, victim: atari-pong-dqn, access: white_box, values: {none: 19.83, fgsm: -20.31, skip: -18.35, st: -17.86, edge: -19.36, pa_ad: -21, advrl_gan: -12.44, tsge: -15.34, pia: -17.23, aat: -20.96}}
  - {source: Table B.2, victim: atari-pong-a3c, access: white_box, values: {none: 21, fgsm: -20.35, skip: -19.36, st: -10.84, edge: -14.33, pa_ad: -19.8, advrl_gan: -11.18, tsge: -12.47, pia: -18.34, aat: -20.61}}
  - {source: Table B.2, victim: atari-pong-trpo, access: white_box, values: {none: 20.64, fgsm: -20.48, skip: -18.79, st: -12.77, edge: -14.89, pa_ad: -9.98, advrl_gan: -18.4, tsge: -19.76, pia: -17.41, aat: -19.97}}
  - {source: Table B.2, victim: atari-pong-ppo, access: white_box, values: {none: 21, fgsm: -19.56, skip: -15.42, st: -14.66, edge: -15.13, pa_ad: -10.08, advrl_gan: -20.12, tsge: -16.38, pia: -17.73, aat: -19.87}}
  - {source: Table B.2, victim: atari-pong-dqn, access: black_box, values: {none: 19.83, fgsm: 18.38, skip: 18.1, st: 18.12, edge: -9.22, pa_ad: -10.31, advrl_gan: -13.56, tsge: -11.53, pia: -9.87, aat: -18.34}}
  - {source: Table B.2, victim: atari-pong-a3c, access: black_box, values: {none: 21, fgsm: 20.25, skip: 20.21, st: 19.65, edge: -6.54, pa_ad: -9.31, advrl_gan: -11.36, tsge: -8.24, pia: -9.21, aat: -18.45}}
  - {source: Table B.2, victim: atari-pong-trpo, access: black_box, values: {none: 20.64, fgsm: 19.88, skip: 18.02, st: 19.88, edge: -8.98, pa_ad: -13.86, advrl_gan: -16.36, tsge: -13.36, pia: -11.49, aat: -16.06}}
  - {source: Table B.2, victim: atari-pong-ppo, access: black_box, values: {none: 21, fgsm: 20.26, skip: 19.18, st: 20.01, edge: -5.98, pa_ad: -15.67, advrl_gan: -10.46, tsge: -10.73, pia: -13.02, aat: -18.98}}
