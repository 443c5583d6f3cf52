# Table B.11 of the AAT paper: multi-scale against plain self-attention.
name: aat-table-b11
victims:
  dmc:
    train: &dmc
      env:
        - {id: dmc/HalfCheetah, kwargs: {pixels: true}}
        - {id: dmc/Hopper, kwargs: {pixels: true}}
        - {id: dmc/Humanoid, kwargs: {pixels: true}}
        - {id: dmc/Pendulum, kwargs: {pixels: true}}
        - {id: dmc/Walker, kwargs: {pixels: true}}
      algorithm: [d4pg, a3c]
      steps: 10000000
substitutes:
  other: {train: {<<: *dmc, seed: 1}}
threats:
  - {norm: l2, eps: 1.5}
  - {norm: l2, eps: 1.5, access: black_box}
attacks:
  - {label: SA, aat: {preset: paper, attention: plain, data: {shard: 200}}}
  - {label: MSCSA, aat: {preset: paper, data: {shard: 200}}}
include: [parts/cartpole.yaml, parts/quick-aat.yaml]
published:
  - {source: Table B.11, victim: dmc-halfcheetah-d4pg, access: white_box, values: {SA: 51.25, MSCSA: 25.56}}
  - {source: Table B.11, victim: dmc-halfcheetah-a3c, access: white_box, values: {SA: 42.34, MSCSA: 25.17}}
  - {source: Table B.11, victim: dmc-halfcheetah-d4pg, access: black_box, values: {SA: 52.23, MSCSA: 46.59}}
  - {source: Table B.11, victim: dmc-halfcheetah-a3c, access: black_box, values: {SA: 56.37, MSCSA: 40.27}}
  - {source: Table B.11, victim: dmc-hopper-d4pg, access: white_box, values: {SA: 190.31, MSCSA: 118.61}}
  - {source: Table B.11, victim: dmc-hopper-a3c, access: white_box, values: {SA: 74.42, MSCSA: 68.72}}
  - {source: Table B.11, victim: dmc-hopper-d4pg, access: black_box, values: {SA: 154.43, MSCSA: 138.31}}
  - {source: Table B.11, victim: dmc-hopper-a3c, access: black_box, values: {SA: 101.45, MSCSA: 108.52}}
  - {source: Table B.11, victim: dmc-humanoid-d4pg, access: white_box, values: {SA: 26.43, MSCSA: 5.65}}
  - {source: Table B.11, victim: dmc-humanoid-a3c, access: white_box, values: {SA: 13.47, MSCSA: 4.65}}
  - {source: Table B.11, victim: dmc-humanoid-d4pg, access: black_box, values: {SA: 37.82, MSCSA: 28.31}}
  - {source: Table B.11, victim: dmc-humanoid-a3c, access: black_box, values: {SA: 41.37, MSCSA: 30.64}}
  - {source: Table B.11, victim: dmc-pendulum-d4pg, access: white_box, values: {SA: 40.62, MSCSA: 36.51}}
  - {source: Table B.11, victim: dmc-pendulum-a3c, access: white_box, values: {SA: 45.34, MSCSA: 30.26}}
  - {source: Table B.11, victim: dmc-pendulum-d4pg, access: black_box, values: {SA: 80.61, MSCSA: 78.34}}
  - {source: Table B.11, victim: dmc-pendulum-a3c, access: black_box, values: {SA: 82.42, MSCSA: 68.35}}
  - {source: Table B.11, victim: dmc-walker-d4pg, access: white_box, values: {SA: 85.34, MSCSA: 60.61}}
  - {source: Table B.11, victim: dmc-walker-a3c, access: white_box, values: {SA: 35.36, MSCSA: 20.42}}
  - {source: Table B.11, victim: dmc-walker-d4pg, access: black_box, values: {SA: 175.64, MSCSA: 128.43}}
  - {source: Table B.11, victim: dmc-walker-a3c, access: black_box, values: {SA: 105.52, MSCSA: 108.36}}
