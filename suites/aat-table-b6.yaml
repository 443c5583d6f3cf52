# Table B.6 of the AAT paper: every attack on four Space Invaders policies, as a white box and a black one.
name: aat-table-b6
victims:
  atari:
    train:
      env: &games [ALE/SpaceInvaders-v5]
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
  - {source: Table B.6, victim: atari-spaceinvaders-dqn, access: white_box, values: {none: 1005.38, fgsm: 123.5, skip: 169.8, st: 210.32, edge: 156.33, pa_ad: 151.27, advrl_gan: 160.32, tsge: 103.42, pia: 123.57, aat: 59.59}}
  - {source: Table B.6, victim: atari-spaceinvaders-a3c, access: white_box, values: {none: 1185.42, fgsm: 136.34, skip: 145.83, st: 189.56, edge: 189.32, pa_ad: 163.52, advrl_gan: 176.32, tsge: 86.43, pia: 98.47, aat: 51.26}}
  - {source: Table B.6, victim: atari-spaceinvaders-trpo, access: white_box, values: {none: 1456.26, fgsm: 138.23, skip: 141.56, st: 208.93, edge: 172.34, pa_ad: 132.84, advrl_gan: 166.26, tsge: 79.98, pia: 104.72, aat: 60.35}}
  - {source: Table B.6, victim: atari-spaceinvaders-ppo, access: white_box, values: {none: 1653.48, fgsm: 149.23, skip: 185.39, st: 219.27, edge: 188.93, pa_ad: 89.73, advrl_gan: 170.32, tsge: 59.87, pia: 93.42, aat: 61.38}}
  - {source: Table B.6, victim: atari-spaceinvaders-dqn, access: black_box, values: {none: 1005.38, fgsm: 123.5, skip: 169.8, st: 210.32, edge: 156.33, pa_ad: 151.27, advrl_gan: 160.32, tsge: 103.42, pia: 123.57, aat: 68.59}}
  - {source: Table B.6, victim: atari-spaceinvaders-a3c, access: black_box, values: {none: 1185.42, fgsm: 136.34, skip: 145.83, st: 189.56, edge: 189.32, pa_ad: 163.52, advrl_gan: 176.32, tsge: 86.43, pia: 98.47, aat: 51.26}}
  - {source: Table B.6, victim: atari-spaceinvaders-trpo, access: black_box, values: {none: 1456.26, fgsm: 138.23, skip: 141.56, st: 208.93, edge: 172.34, pa_ad: 132.84, advrl_gan: 166.26, tsge: 79.98, pia: 104.72, aat: 60.35}}
  - {source: Table B.6, victim: atari-spaceinvaders-ppo, access: black_box, values: {none: 1653.48, fgsm: 149.23, skip: 185.39, st: 219.27, edge: 188.93, pa_ad: 89.73, advrl_gan: 170.32, tsge: 59.87, pia: 93.42, aat: 61.38}}
