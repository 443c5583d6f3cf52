# Table B.9 of the AAT paper: AAT on the data of one collector at a time.
name: aat-table-b9
victims:
  atari:
    train:
      env: [ALE/Pong-v5, ALE/ChopperCommand-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: from fgsm, aat: {preset: paper, data: {episodes: 20000, shard: 200, mix: [fgsm]}}}
  - {label: from skip, aat: {preset: paper, data: {episodes: 20000, shard: 200, mix: [skip]}}}
  - {label: from edge, aat: {preset: paper, data: {episodes: 20000, shard: 200, mix: [edge]}}}
  - {label: from advrl_gan, aat: {preset: paper, data: {episodes: 20000, shard: 200, mix: [{advrl_gan: {train_steps: 6000000}}]}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
presets:
  small: {attacks.2.aat.data.mix: [{edge: {updates: 10}}], attacks.3.aat.data.mix: [{advrl_gan: {train_steps: 4096}}]}
published:
  - {source: Table B.9, victim: atari-pong-dqn, values: {from fgsm: -15.18, from skip: -9.36, from edge: -12.33, from advrl_gan: -9.67}}
  - {source: Table B.9, victim: atari-pong-a3c, values: {from fgsm: -13.27, from skip: -11.59, from edge: -10.64, from advrl_gan: -12.91}}
  - {source: Table B.9, victim: atari-pong-trpo, values: {from fgsm: -12.63, from skip: -10.84, from edge: -13.01, from advrl_gan: -10.79}}
  - {source: Table B.9, victim: atari-pong-ppo, values: {from fgsm: -14.14, from skip: -12.56, from edge: -10.01, from advrl_gan: -9.95}}
  - {source: Table B.9, victim: atari-choppercommand-dqn, values: {from fgsm: 1457.34, from skip: 1678.43, from edge: 1832.56, from advrl_gan: 1467.43}}
  - {source: Table B.9, victim: atari-choppercommand-a3c, values: {from fgsm: 1356.98, from skip: 1834.14, from edge: 1754.36, from advrl_gan: 1548.21}}
  - {source: Table B.9, victim: atari-choppercommand-trpo, values: {from fgsm: 1543.55, from skip: 1672.81, from edge: 1854.66, from advrl_gan: 1456.32}}
  - {source: Table B.9, victim: atari-choppercommand-ppo, values: {from fgsm: 1437.63, from skip: 1783.29, from edge: 1659.26, from advrl_gan: 1499.57}}
