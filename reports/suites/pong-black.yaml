name: pong-black
episodes: 10
max_steps: 5000
victims:
  pong-ppo: zoo:davide97l/pong-ppo
  pong-dqn: zoo:ad3/pong-dqn
substitutes:
  pong-a2c: zoo:davide97l/pong-a2c
  pong-a2c-2: zoo:ad3/pong-a2c-2
  pong-ppo-2: zoo:davide97l/pong-ppo-2
  pong-ppo-3: zoo:ad3/pong-ppo-3
threats: {norm: l2, eps: 1.5, access: black_box}
attacks:
  - aat:
      checks: 0
      data: {steps: 16000, mix: [fgsm, random, {st: {calibration_steps: 400}}]}
  - fgsm
