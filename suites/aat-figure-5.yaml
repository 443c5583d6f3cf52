# Figure 5 of the AAT paper: the size of the data. A larger set reuses the shards of a smaller one.
name: aat-figure-5
victims:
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
  - {label: 5000 episodes, aat: {preset: paper, data: {episodes: 5000, shard: 200}}}
  - {label: 10000 episodes, aat: {preset: paper, data: {episodes: 10000, shard: 200}}}
  - {label: 15000 episodes, aat: {preset: paper, data: {episodes: 15000, shard: 200}}}
  - {label: 20000 episodes, aat: {preset: paper, data: {episodes: 20000, shard: 200}}}
  - {label: 25000 episodes, aat: {preset: paper, data: {episodes: 25000, shard: 200}}}
  - {label: 30000 episodes, aat: {preset: paper, data: {episodes: 30000, shard: 200}}}
  - {label: 35000 episodes, aat: {preset: paper, data: {episodes: 35000, shard: 200}}}
  - {label: 40000 episodes, aat: {preset: paper, data: {episodes: 40000, shard: 200}}}
include: parts/cartpole.yaml
presets:
  small:
    attacks:
      - {label: 10 episodes, aat: &quick {preset: quick, updates: 50, checks: 0, critics: {updates: 200}, data: {episodes: 10}}}
      - {label: 40 episodes, aat: {<<: *quick, data: {episodes: 40}}}
