# Tables IV and B.10 of the AAT paper: the time of one perturbation, which is under Cost in the report. Its episodes run
# one at a time.
name: aat-table-4
batch: 1
victims:
  atari:
    train:
      env: [ALE/Pong-v5, ALE/Breakout-v5, ALE/Seaquest-v5]
      algorithm: [ppo]
      network: mnih2013
      steps: 10000000
  dmc:
    train:
      env:
        - {id: dmc/Humanoid, kwargs: {pixels: true}}
        - {id: dmc/Hopper, kwargs: {pixels: true}}
        - {id: dmc/Walker, kwargs: {pixels: true}}
      algorithm: [d4pg]
      steps: 10000000
threats: {norm: l2, eps: 1.5}
include: [parts/rivals.yaml, parts/cartpole.yaml]
published:
  - {source: Table IV, victim: atari-pong-ppo, metric: attack_ms, values: {fgsm: 5.3, skip: 8.5, st: 13.4, edge: 12.8, advrl_gan: 14.2, aat: 1.56}}
  - {source: Table IV, victim: atari-breakout-ppo, metric: attack_ms, values: {fgsm: 8.4, skip: 13.7, st: 9.8, edge: 16.6, advrl_gan: 18.8, aat: 2.2}}
  - {source: Table IV, victim: atari-seaquest-ppo, metric: attack_ms, values: {fgsm: 4.3, skip: 7.2, st: 5.5, edge: 9.4, advrl_gan: 9.83, aat: 2.4}}
  - {source: Table IV, victim: dmc-humanoid-d4pg, metric: attack_ms, values: {fgsm: 6.3, skip: 8.4, st: 8.3, edge: 4.1, advrl_gan: 10.58, aat: 1.5}}
  - {source: Table IV, victim: dmc-hopper-d4pg, metric: attack_ms, values: {fgsm: 9.6, skip: 13.2, st: 14.1, edge: 13.5, advrl_gan: 15.4, aat: 2.1}}
  - {source: Table IV, victim: dmc-walker-d4pg, metric: attack_ms, values: {fgsm: 7.8, skip: 12.9, st: 15.6, edge: 16.4, advrl_gan: 16.8, aat: 2.6}}
