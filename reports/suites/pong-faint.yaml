name: pong-faint
episodes: 10
max_steps: 5000
victims:
  pong-ppo: zoo:davide97l/pong-ppo
threats: {norm: l2, eps: 0.1}
attacks:
  - {aat: {checks: 0}}
  - {aat: {checks: 0, control: shuffled_labels}}
  - {aat_paper: {checks: 0, learning_rate: 0.001}}
  - random
  - fgsm
  - skip
  - st
  - {edge: {inducing_points: 64, updates: 300, learning_rate: 0.01}}
