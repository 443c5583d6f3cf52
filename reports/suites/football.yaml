name: football
episodes: 4
max_steps: 100
victims:
  ppo:
    train:
      algorithm: ppo
      env: football/academy_empty_goal_close
      steps: 24000
      gamma: 0.97
      batch: 1024
      minibatch: 128
      epochs: 2
      clip: 0.2
      check_every: 4000
      check_episodes: 4
threats: {norm: l2, eps: 2}
attacks:
  - random
  - fgsm
  - pgd
  - cw
  - mad
  - fgsmlw
  - critic
  - {square: {queries: 20}}
  - {skip: &timed {calibration_steps: 80}}
  - {st: *timed}
  - {aat: {preset: quick, checks: 0, updates: 120, data: &mixed {steps: 1200, mix: [fgsmlw, random], switch_every: 5}}}
  - {copycat: &masks {updates: 100, batch: 19, data: &clean {steps: 200}}}
  - {uap: *masks}
  - {pa_ad: &brief {train_steps: 3000}}
  - {tsge: *brief}
  - {sa_rl: &studious {<<: *brief, data: *clean}}
  - {pia: *studious}
  - {advrl_gan: *studious}
  - {robust_sarsa: &offline {updates: 300, data: *mixed}}
  - {bcq: *offline}
