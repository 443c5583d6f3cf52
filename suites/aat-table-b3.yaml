# Table B.3 of the AAT paper: every attack on four Chopper Command policies, as a white box and a black one.
name: aat-table-b3
victims:
  atari:
    train:
      env: &games [ALE/ChopperCommand-v5]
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
  - {source: Table B.3, victim: atari-choppercommand-dqn, access: white_box, values: {none: 3555.83, fgsm: 401.32, skip: 770.21, st: 1180.65, edge: 879.36, pa_ad: 789.35, advrl_gan: 1461.37, tsge: 876.34, pia: 854.37, aat: 408.68}}
  - {source: Table B.3, victim: atari-choppercommand-a3c, access: white_box, values: {none: 3864.12, fgsm: 468.36, skip: 778.33, st: 1098.46, edge: 906.24, pa_ad: 1335.46, advrl_gan: 1389.56, tsge: 1031.27, pia: 986.54, aat: 410.21}}
  - {source: Table B.3, victim: atari-choppercommand-trpo, access: white_box, values: {none: 3615.44, fgsm: 470.32, skip: 789.34, st: 1206.26, edge: 896.63, pa_ad: 784.36, advrl_gan: 1280.62, tsge: 987.31, pia: 1052.48, aat: 420.98}}
  - {source: Table B.3, victim: atari-choppercommand-ppo, access: white_box, values: {none: 3842.52, fgsm: 469.36, skip: 780.56, st: 1240.36, edge: 900.44, pa_ad: 578.69, advrl_gan: 1350.43, tsge: 1003.42, pia: 1203.47, aat: 418.36}}
  - {source: Table B.3, victim: atari-choppercommand-dqn, access: black_box, values: {none: 3555.83, fgsm: 2015.46, skip: 2898.36, st: 2754.38, edge: 2012.46, pa_ad: 893.72, advrl_gan: 1864.32, tsge: 1562.49, pia: 1671.39, aat: 568.56}}
  - {source: Table B.3, victim: atari-choppercommand-a3c, access: black_box, values: {none: 3864.12, fgsm: 2212.42, skip: 2934.98, st: 2856.42, edge: 2984.56, pa_ad: 1893.67, advrl_gan: 1906.48, tsge: 1935.47, pia: 2085.81, aat: 628.54}}
  - {source: Table B.3, victim: atari-choppercommand-trpo, access: black_box, values: {none: 3615.44, fgsm: 2189.38, skip: 2856.94, st: 2789.35, edge: 2365.38, pa_ad: 1352.71, advrl_gan: 1832.91, tsge: 1489.26, pia: 1793.91, aat: 609.88}}
  - {source: Table B.3, victim: atari-choppercommand-ppo, access: black_box, values: {none: 3842.52, fgsm: 2306.85, skip: 2890.52, st: 2745.35, edge: 2689.36, pa_ad: 987.62, advrl_gan: 1896.54, tsge: 1328.46, pia: 1573.23, aat: 635.86}}
