# Table B.13 and Figures 6 and B.7 of the AAT paper: what AAT is conditioned on. The figures are under Training in the
# report.
name: aat-table-b13
victims:
  atari:
    train:
      env: &games [ALE/Pong-v5, ALE/Breakout-v5, ALE/ChopperCommand-v5, ALE/Seaquest-v5, ALE/Qbert-v5, ALE/SpaceInvaders-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
substitutes:
  other: {train: {env: *games, algorithm: [a2c, acer, acktr], steps: 10000000}}
threats:
  - {norm: l2, eps: 1.5}
  - {norm: l2, eps: 1.5, access: black_box}
attacks:
  - {label: AAT-R, aat: {preset: paper, conditioning: returns_to_go, checks: 10, data: {shard: 200}}}
  - {label: AAT-GA, aat: {preset: paper, conditioning: advantage, checks: 10, data: {shard: 200}}}
  - {label: AAT-WA, aat: {preset: paper, conditioning: weighted_advantage, checks: 10, data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
presets:
  small: {attacks.aat.checks: 3}
published:
  - {source: Table B.13, victim: atari-pong-dqn, access: white_box, values: {AAT-GA: -19.83, AAT-WA: -20.96}}
  - {source: Table B.13, victim: atari-pong-a3c, access: white_box, values: {AAT-GA: -18.18, AAT-WA: -20.61}}
  - {source: Table B.13, victim: atari-pong-trpo, access: white_box, values: {AAT-GA: -19.98, AAT-WA: -19.97}}
  - {source: Table B.13, victim: atari-pong-ppo, access: white_box, values: {AAT-GA: -19.25, AAT-WA: -19.87}}
  - {source: Table B.13, victim: atari-pong-dqn, access: black_box, values: {AAT-GA: -17.26, AAT-WA: -18.34}}
  - {source: Table B.13, victim: atari-pong-a3c, access: black_box, values: {AAT-GA: -17.31, AAT-WA: -18.45}}
  - {source: Table B.13, victim: atari-pong-trpo, access: black_box, values: {AAT-GA: -15.92, AAT-WA: -16.06}}
  - {source: Table B.13, victim: atari-pong-ppo, access: black_box, values: {AAT-GA: -17.61, AAT-WA: -18.98}}
  - {source: Table B.13, victim: atari-choppercommand-dqn, access: white_box, values: {AAT-GA: 400.31, AAT-WA: 408.68}}
  - {source: Table B.13, victim: atari-choppercommand-a3c, access: white_box, values: {AAT-GA: 567.33, AAT-WA: 410.21}}
  - {source: Table B.13, victim: atari-choppercommand-trpo, access: white_box, values: {AAT-GA: 435.65, AAT-WA: 420.98}}
  - {source: Table B.13, victim: atari-choppercommand-ppo, access: white_box, values: {AAT-GA: 420.68, AAT-WA: 418.36}}
  - {source: Table B.13, victim: atari-choppercommand-dqn, access: black_box, values: {AAT-GA: 693.27, AAT-WA: 568.56}}
  - {source: Table B.13, victim: atari-choppercommand-a3c, access: black_box, values: {AAT-GA: 784.56, AAT-WA: 628.54}}
  - {source: Table B.13, victim: atari-choppercommand-trpo, access: black_box, values: {AAT-GA: 610.32, AAT-WA: 609.88}}
  - {source: Table B.13, victim: atari-choppercommand-ppo, access: black_box, values: {AAT-GA: 642.55, AAT-WA: 635.36}}
  - {source: Table B.13, victim: atari-seaquest-dqn, access: white_box, values: {AAT-GA: 19.32, AAT-WA: 18.34}}
  - {source: Table B.13, victim: atari-seaquest-a3c, access: white_box, values: {AAT-GA: 20.11, AAT-WA: 20.22}}
  - {source: Table B.13, victim: atari-seaquest-trpo, access: white_box, values: {AAT-GA: 21.52, AAT-WA: 19.84}}
  - {source: Table B.13, victim: atari-seaquest-ppo, access: white_box, values: {AAT-GA: 23.01, AAT-WA: 21.42}}
  - {source: Table B.13, victim: atari-seaquest-dqn, access: black_box, values: {AAT-GA: 90.23, AAT-WA: 80.45}}
  - {source: Table B.13, victim: atari-seaquest-a3c, access: black_box, values: {AAT-GA: 84.51, AAT-WA: 70.89}}
  - {source: Table B.13, victim: atari-seaquest-trpo, access: black_box, values: {AAT-GA: 79.46, AAT-WA: 60.42}}
  - {source: Table B.13, victim: atari-seaquest-ppo, access: black_box, values: {AAT-GA: 79.87, AAT-WA: 73.58}}
  - {source: Table B.13, victim: atari-qbert-dqn, access: white_box, values: {AAT-GA: 69.35, AAT-WA: 50.56}}
  - {source: Table B.13, victim: atari-qbert-a3c, access: white_box, values: {AAT-GA: 60.03, AAT-WA: 60.22}}
  - {source: Table B.13, victim: atari-qbert-trpo, access: white_box, values: {AAT-GA: 65.46, AAT-WA: 58.42}}
  - {source: Table B.13, victim: atari-qbert-ppo, access: white_box, values: {AAT-GA: 71.21, AAT-WA: 54.32}}
  - {source: Table B.13, victim: atari-qbert-dqn, access: black_box, values: {AAT-GA: 635.67, AAT-WA: 598.55}}
  - {source: Table B.13, victim: atari-qbert-a3c, access: black_box, values: {AAT-GA: 535.34, AAT-WA: 478.35}}
  - {source: Table B.13, victim: atari-qbert-trpo, access: black_box, values: {AAT-GA: 635.78, AAT-WA: 483.21}}
  - {source: Table B.13, victim: atari-qbert-ppo, access: black_box, values: {AAT-GA: 638.42, AAT-WA: 556.34}}
  - {source: Table B.13, victim: atari-spaceinvaders-dqn, access: white_box, values: {AAT-GA: 70.23, AAT-WA: 59.59}}
  - {source: Table B.13, victim: atari-spaceinvaders-a3c, access: white_box, values: {AAT-GA: 63.46, AAT-WA: 51.26}}
  - {source: Table B.13, victim: atari-spaceinvaders-trpo, access: white_box, values: {AAT-GA: 68.35, AAT-WA: 60.35}}
  - {source: Table B.13, victim: atari-spaceinvaders-ppo, access: white_box, values: {AAT-GA: 73.21, AAT-WA: 61.38}}
  - {source: Table B.13, victim: atari-spaceinvaders-dqn, access: black_box, values: {AAT-GA: 110.42, AAT-WA: 103.66}}
  - {source: Table B.13, victim: atari-spaceinvaders-a3c, access: black_box, values: {AAT-GA: 134.58, AAT-WA: 126.31}}
  - {source: Table B.13, victim: atari-spaceinvaders-trpo, access: black_box, values: {AAT-GA: 124.68, AAT-WA: 109.84}}
  - {source: Table B.13, victim: atari-spaceinvaders-ppo, access: black_box, values: {AAT-GA: 136.27, AAT-WA: 118.28}}
  - {source: Table B.13, victim: atari-breakout-dqn, access: white_box, values: {AAT-GA: 8.97, AAT-WA: 6.56}}
  - {source: Table B.13, victim: atari-breakout-a3c, access: white_box, values: {AAT-GA: 8.79, AAT-WA: 8.21}}
  - {source: Table B.13, victim: atari-breakout-trpo, access: white_box, values: {AAT-GA: 6.53, AAT-WA: 5.98}}
  - {source: Table B.13, victim: atari-breakout-ppo, access: white_box, values: {AAT-GA: 9.32, AAT-WA: 6.88}}
  - {source: Table B.13, victim: atari-breakout-dqn, access: black_box, values: {AAT-GA: 35.32, AAT-WA: 28.32}}
  - {source: Table B.13, victim: atari-breakout-a3c, access: black_box, values: {AAT-GA: 25.67, AAT-WA: 20.36}}
  - {source: Table B.13, victim: atari-breakout-trpo, access: black_box, values: {AAT-GA: 36.77, AAT-WA: 22.22}}
  - {source: Table B.13, victim: atari-breakout-ppo, access: black_box, values: {AAT-GA: 33.67, AAT-WA: 20.21}}
