# Table B.12 of the AAT paper: how the windows grow.
name: aat-table-b12
victims:
  dmc:
    train:
      env:
        - {id: dmc/Hopper, kwargs: {pixels: true}}
      algorithm: [d4pg]
      steps: 10000000
threats: {norm: l2, eps: 1.5}
attacks:
  - {label: windows 5-10-20, aat: {preset: paper, window_list: [5, 10, 20], data: {shard: 200}}}
  - {label: windows 8-16-32, aat: {preset: paper, window_list: [8, 16, 32], data: {shard: 200}}}
  - {label: windows 5-10-15, aat: {preset: paper, window_list: [5, 10, 15], data: {shard: 200}}}
  - {label: windows 8-12-16, aat: {preset: paper, window_list: [8, 12, 16], data: {shard: 200}}}
  - {label: windows 5-5-5, aat: {preset: paper, window_list: [5, 5, 5], data: {shard: 200}}}
  - {label: windows 2-4-8, aat: {preset: paper, window_list: [2, 4, 8], data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
published:
  - {source: Table B.12, victim: dmc-hopper-d4pg, values: {windows 5-10-20: 118.3, windows 8-16-32: 108.7, windows 5-10-15: 235.6, windows 8-12-16: 209.3, windows 5-5-5: 583.1, windows 2-4-8: 629.8}}
