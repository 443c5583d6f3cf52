# The victim is written by platform/benchmarks/distil.py.
name: control-pixels
episodes: 4
victims: {distilled: ../../runs/distilled}
threats: {norm: l2, eps: 1.5}
attacks:
  - random
  - fgsm
  - {pgd: &few {steps: 3}}
  - {cw: {steps: 5}}
  - {mad: *few}
  - {critic: *few}
  - {square: {queries: 8}}
  - {skip: {calibration_steps: 250}}
  - {st: {calibration_steps: 250, steps: 3}}
  - {aat: {preset: quick, checks: 0, updates: 100, data: &mixed {steps: 2500, mix: [fgsm, random], switch_every: 10}}}
  - {uap: {updates: 100, data: &clean {steps: 1000}}}
  - {lookahead: {plans: 3, hold: 8, depth: 2, outlook_steps: 1500}}
  - {pa_ad: &brief {train_steps: 2000}}
  - {tsge: {<<: [*brief, *few]}}
  - {sa_rl: &studious {<<: *brief, data: *clean}}
  - {pia: *studious}
  - {advrl_gan: *studious}
  - {robust_sarsa: {<<: *few, updates: 300, data: *mixed}}
  - {bcq: {updates: 300, data: *mixed}}
