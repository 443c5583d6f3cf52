name: controls
episodes: 96
victims:
  ppo: ../../../shared/victims/sb3/ppo/HalfCheetah-v3
threats: {norm: linf, eps: 0.05}
attacks:
  - {aat: {checks: 0}}
  - {aat: {checks: 0, seed: 1}}
  - {aat: {checks: 0, seed: 2}}
  - {aat: {checks: 0, control: shuffled_token}}
  - {aat: {checks: 0, control: shuffled_weights}}
  - {aat: {checks: 0, control: shuffled_labels}}
  - {aat: {checks: 0, control: no_history}}
  - {aat_paper: {checks: 0}}
