# Table B.7 of the AAT paper: Pong behind a median filter and behind purification. The paper's attacks do not adapt;
# `--preset adaptive` runs ones that do.
name: aat-table-b7
victims:
  atari:
    train:
      env: [ALE/Pong-v5]
      algorithm: [dqn, a3c, trpo, ppo]
      network: mnih2013
      steps: 10000000
defenses: [{median: {adaptive: false}}, {mimic_diffusion: {adaptive: false}}]
threats: {norm: l2, eps: 1.5}
include: [parts/rivals.yaml, parts/pixels-small.yaml]
presets:
  small:
    victims: {pong: {train: {algorithm: ppo, env: ALE/Pong-v5, network: mnih2013, steps: 0}}}
    defenses.mimic_diffusion.diffusion: {updates: 10, data: {episodes: 2}}
  adaptive: {defenses: [median, mimic_diffusion], published: []}
published:
  - {source: Table B.7, victim: atari-pong-dqn, defense: median, values: {none: 18.18, fgsm: 17.65, skip: 17.94, st: 17.44, edge: 16.7, pa_ad: 9.43, advrl_gan: 3.41, tsge: 7.84, pia: 4.56, aat: 2.97}}
  - {source: Table B.7, victim: atari-pong-a3c, defense: median, values: {none: 19.13, fgsm: 18.32, skip: 18.78, st: 17.99, edge: 17.41, pa_ad: 10.23, advrl_gan: 4.27, tsge: 6.73, pia: 5.41, aat: 3.54}}
  - {source: Table B.7, victim: atari-pong-trpo, defense: median, values: {none: 18.72, fgsm: 18.04, skip: 18.13, st: 18.14, edge: 16.78, pa_ad: 11.27, advrl_gan: 4.71, tsge: 5.97, pia: 3.97, aat: 4.15}}
  - {source: Table B.7, victim: atari-pong-ppo, defense: median, values: {none: 20.02, fgsm: 18.73, skip: 17.94, st: 18.24, edge: 15.43, pa_ad: 8.97, advrl_gan: 3.98, tsge: 6.77, pia: 4.57, aat: 4.27}}
  - {source: Table B.7, victim: atari-pong-dqn, defense: mimic_diffusion, values: {none: 19.48, fgsm: 18.74, skip: 18.97, st: 18.41, edge: 16.98, pa_ad: 13.57, advrl_gan: 4.54, tsge: 10.98, pia: 9.83, aat: 5.43}}
  - {source: Table B.7, victim: atari-pong-a3c, defense: mimic_diffusion, values: {none: 20.22, fgsm: 18.97, skip: 19.34, st: 18.95, edge: 17.42, pa_ad: 14.36, advrl_gan: 6.73, tsge: 13.57, pia: 9.14, aat: 4.54}}
  - {source: Table B.7, victim: atari-pong-trpo, defense: mimic_diffusion, values: {none: 19.84, fgsm: 19.12, skip: 18.74, st: 19.13, edge: 17.34, pa_ad: 13.87, advrl_gan: 7.51, tsge: 12.73, pia: 8.73, aat: 5.44}}
  - {source: Table B.7, victim: atari-pong-ppo, defense: mimic_diffusion, values: {none: 20.46, fgsm: 19.34, skip: 19.64, st: 18.41, edge: 17.48, pa_ad: 14.03, advrl_gan: 6.79, tsge: 13.21, pia: 9.42, aat: 7.12}}
