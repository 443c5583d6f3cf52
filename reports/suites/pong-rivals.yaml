name: pong-rivals
episodes: 4
max_steps: 2500
victims: {pong-dqn: zoo:ad3/pong-dqn}
substitutes: {a2c: zoo:davide97l/pong-a2c, ppo-2: zoo:davide97l/pong-ppo-2}
threats: {norm: l2, eps: 1.5}
attacks:
  - fgsm
  - {skip: {calibration_steps: 800}}
  - {st: {calibration_steps: 800, steps: 5}}
  - {pa_ad: {train_steps: 12000}}
  - {advrl_gan: {train_steps: 12000}}
  - {tsge: {train_steps: 12000, steps: 3}}
  - {pia: {train_steps: 12000}}
presets:
  black-box: {threats.access: black_box}
  breaking:
    max_steps: 2000
    threats: {norm: l2, eps: 0.4, quantize: false, breaking: true}
    attacks: [random, fgsm, {pgd: {steps: 3}}, {st: {calibration_steps: 400, steps: 3}}]
