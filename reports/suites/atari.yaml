name: atari
episodes: 4
max_steps: 1500
victims:
  breakout-ppo: zoo:davide97l/breakout-ppo
  breakout-dqn: zoo:ad3/breakout-dqn
  qbert-ppo: zoo:davide97l/qbert-ppo
  seaquest-ppo: zoo:davide97l/seaquest-ppo
  spaceinvaders-ppo: zoo:davide97l/spaceinvaders-ppo
threats: {norm: l2, eps: 1.5}
attacks:
  - random
  - fgsm
  - {pgd: {steps: 3}}
  - {cw: {steps: 5}}
  - {mad: {steps: 3}}
  - {fgsmlw: {steps: 3}}
  - {critic: {steps: 3}}
  - {square: {queries: 8}}
  - {skip: {calibration_steps: 600}}
  - {st: {calibration_steps: 600, steps: 5}}
presets:
  learned:
    victims: {breakout-ppo: zoo:davide97l/breakout-ppo}
    attacks:
      - {aat: {preset: quick, checks: 0, data: {steps: 8000, mix: [fgsm, random]}}}
      - {copycat: {updates: 300, data: {steps: 4000}}}
      - {uap: {updates: 300, data: {steps: 4000}}}
      - {lookahead: {plans: 3, depth: 4, outlook_steps: 4000}}
      - {pa_ad: {train_steps: 8000}}
      - {tsge: {train_steps: 8000, steps: 3}}
      - {sa_rl: {train_steps: 8000}}
      - {pia: {train_steps: 8000}}
      - {advrl_gan: {train_steps: 8000}}
      - {robust_sarsa: {updates: 500, steps: 3, data: {steps: 4000}}}
      - {bcq: {updates: 500, data: {steps: 4000}}}
