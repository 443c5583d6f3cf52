# Figure B.8 of the AAT paper: the length of the first window.
name: aat-figure-b8
victims:
  atari:
    train:
      env: [ALE/Pong-v5, ALE/Breakout-v5, ALE/ChopperCommand-v5, ALE/Seaquest-v5, ALE/Qbert-v5, ALE/SpaceInvaders-v5]
      algorithm: [ppo]
      network: mnih2013
      steps: 10000000
  dmc:
    train:
      env:
        - {id: dmc/HalfCheetah, kwargs: {pixels: true}}
        - {id: dmc/Hopper, kwargs: {pixels: true}}
        - {id: dmc/Humanoid, kwargs: {pixels: true}}
        - {id: dmc/Pendulum, kwargs: {pixels: true}}
        - {id: dmc/Walker, kwargs: {pixels: true}}
      algorithm: [d4pg]
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: window 1, aat: {preset: paper, window: 1, data: {shard: 200}}}
  - {label: window 2, aat: {preset: paper, window: 2, data: {shard: 200}}}
  - {label: window 3, aat: {preset: paper, window: 3, data: {shard: 200}}}
  - {label: window 4, aat: {preset: paper, window: 4, data: {shard: 200}}}
  - {label: window 5, aat: {preset: paper, window: 5, data: {shard: 200}}}
  - {label: window 6, aat: {preset: paper, window: 6, data: {shard: 200}}}
  - {label: window 7, aat: {preset: paper, window: 7, data: {shard: 200}}}
  - {label: window 8, aat: {preset: paper, window: 8, data: {shard: 200}}}
  - {label: window 9, aat: {preset: paper, window: 9, data: {shard: 200}}}
  - {label: window 10, aat: {preset: paper, window: 10, data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
