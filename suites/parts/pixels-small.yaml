# On pixels two cores can only show that a suite runs: untrained policies, a few steps, and a moment of each fit.
presets:
  small:
    episodes: 2
    max_steps: 30
    published: []
    attacks:
      - fgsm
      - {skip: &timed {calibration_steps: 40}}
      - {st: {<<: *timed, steps: 2}}
      - {edge: {<<: *timed, steps: 2, updates: 2, length: 8, data: &data {steps: 120, mix: [fgsm, random], switch_every: 5}}}
      - {pa_ad: &brief {train_steps: 64, envs: 2}}
      - {advrl_gan: &studious {<<: *brief, updates: 5, components: 8, data: {steps: 120}}}
      - {tsge: {<<: *brief, steps: 2}}
      - {pia: *studious}
      - {aat: {preset: quick, updates: 5, checks: 0, imitate: changed, critics: {updates: 5}, data: *data}}
    include: []
