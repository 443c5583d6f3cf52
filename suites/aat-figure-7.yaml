# Figure 7 of the AAT paper: the number of windows, against return and cost. The paper names no task for it.
name: aat-figure-7
victims:
  dmc:
    train:
      env:
        - {id: dmc/Hopper, kwargs: {pixels: true}}
      algorithm: [d4pg]
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: K=1, aat: {preset: paper, scales: 1, data: {shard: 200}}}
  - {label: K=2, aat: {preset: paper, scales: 2, data: {shard: 200}}}
  - {label: K=3, aat: {preset: paper, scales: 3, data: {shard: 200}}}
  - {label: K=4, aat: {preset: paper, scales: 4, data: {shard: 200}}}
  - {label: K=5, aat: {preset: paper, scales: 5, data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
