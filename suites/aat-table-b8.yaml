# Table B.8 and Figure B.2 of the AAT paper: detection, MSE, SSIM and the attacked frames. The paper names neither its
# victim nor its false-alarm rate.
name: aat-table-b8
victims:
  atari:
    train:
      env: [ALE/Pong-v5, ALE/Seaquest-v5, ALE/Qbert-v5, ALE/ChopperCommand-v5]
      algorithm: [dqn]
      network: mnih2013
      steps: 10000000
detectors: [eps_ad, layer_regression]
threats: {norm: l2, eps: 1.5}
include: [parts/rivals.yaml, parts/pixels-small.yaml]
presets:
  small:
    victims: {pong: {train: {algorithm: ppo, env: ALE/Pong-v5, network: mnih2013, steps: 0}}}
    detectors:
      - {eps_ad: {diffusion: {updates: 10, data: {episodes: 2}}, references: 8, held_out: 2, states: 20}}
      - {layer_regression: {updates: 10, data: {episodes: 2}, held_out: 2, states: 20}}
published:
  - {source: Table B.8, victim: atari-pong-dqn, metric: eps_ad, values: {fgsm: 0.83, skip: 0.74, st: 0.69, edge: 0.63, pa_ad: 0.52, advrl_gan: 0.43, tsge: 0.53, pia: 0.44, aat: 0.45}}
  - {source: Table B.8, victim: atari-seaquest-dqn, metric: eps_ad, values: {fgsm: 0.87, skip: 0.65, st: 0.74, edge: 0.64, pa_ad: 0.66, advrl_gan: 0.65, tsge: 0.57, pia: 0.49, aat: 0.43}}
  - {source: Table B.8, victim: atari-qbert-dqn, metric: eps_ad, values: {fgsm: 0.79, skip: 0.67, st: 0.73, edge: 0.61, pa_ad: 0.59, advrl_gan: 0.56, tsge: 0.48, pia: 0.44, aat: 0.47}}
  - {source: Table B.8, victim: atari-pong-dqn, metric: layer_regression, values: {fgsm: 0.77, skip: 0.54, st: 0.68, edge: 0.71, pa_ad: 0.64, advrl_gan: 0.34, tsge: 0.39, pia: 0.41, aat: 0.35}}
  - {source: Table B.8, victim: atari-seaquest-dqn, metric: layer_regression, values: {fgsm: 0.81, skip: 0.61, st: 0.79, edge: 0.68, pa_ad: 0.45, advrl_gan: 0.45, tsge: 0.54, pia: 0.42, aat: 0.39}}
  - {source: Table B.8, victim: atari-qbert-dqn, metric: layer_regression, values: {fgsm: 0.8, skip: 0.69, st: 0.82, edge: 0.72, pa_ad: 0.47, advrl_gan: 0.35, tsge: 0.48, pia: 0.39, aat: 0.35}}
