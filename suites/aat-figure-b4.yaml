# Figure B.4 of the AAT paper: each collector alone, and the four in equal shares.
name: aat-figure-b4
victims:
  dmc:
    train:
      env:
        - {id: dmc/Pendulum, kwargs: {pixels: true}}
        - {id: dmc/Walker, kwargs: {pixels: true}}
      algorithm: [d4pg]
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: from fgsm, aat: {preset: paper, checks: 10, data: {episodes: 10000, shard: 200, mix: [fgsm]}}}
  - {label: from skip, aat: {preset: paper, checks: 10, data: {episodes: 10000, shard: 200, mix: [skip]}}}
  - {label: from st, aat: {preset: paper, checks: 10, data: {episodes: 10000, shard: 200, mix: [st]}}}
  - {label: from edge, aat: {preset: paper, checks: 10, data: {episodes: 10000, shard: 200, mix: [edge]}}}
  - {label: mixed, aat: {preset: paper, checks: 10, data: {episodes: 10000, shard: 200, mix: [fgsm, skip, st, edge]}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
