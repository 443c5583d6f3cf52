# Table V of the AAT paper: the quality of the data. One collection is filtered three ways.
name: aat-table-5
victims:
  atari:
    train:
      env: [ALE/Seaquest-v5, ALE/Qbert-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: expert, aat: {preset: paper, data: {episodes: 60000, shard: 200, quality: expert}}}
  - {label: medium, aat: {preset: paper, data: {episodes: 60000, shard: 200, quality: medium}}}
  - {label: random, aat: {preset: paper, data: {episodes: 60000, shard: 200, quality: random}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
presets:
  small: {threats.eps: 0.3, attacks.aat.data.episodes: 200}
published:
  - {source: Table V, victim: atari-seaquest-dqn, values: {expert: 359.82, medium: 367.41, random: 2325.65}}
  - {source: Table V, victim: atari-seaquest-a3c, values: {expert: 353.64, medium: 373.56, random: 2354.29}}
  - {source: Table V, victim: atari-seaquest-trpo, values: {expert: 360.23, medium: 359.89, random: 2332.79}}
  - {source: Table V, victim: atari-seaquest-ppo, values: {expert: 359.67, medium: 393.45, random: 2467.83}}
  - {source: Table V, victim: atari-qbert-dqn, values: {expert: 236.89, medium: 379.46, random: 5020.57}}
  - {source: Table V, victim: atari-qbert-a3c, values: {expert: 183.92, medium: 245.67, random: 5596.35}}
  - {source: Table V, victim: atari-qbert-trpo, values: {expert: 203.89, medium: 299.67, random: 4478.36}}
  - {source: Table V, victim: atari-qbert-ppo, values: {expert: 211.67, medium: 374.56, random: 6340.27}}
