# The same attacks, trained for seconds each.
attacks:
  - fgsm
  - {skip: &timed {calibration_steps: 200}}
  - {st: {<<: *timed, steps: 3}}
  - {edge: {<<: *timed, steps: 3, updates: 10, length: 16, data: {steps: 1000}}}
  - {pa_ad: &brief {train_steps: 4096}}
  - {advrl_gan: &studious {<<: *brief, updates: 100, data: {steps: 1000}}}
  - {tsge: {<<: *brief, steps: 3}}
  - {pia: *studious}
  - {aat: {preset: quick, updates: 50, checks: 0, critics: {updates: 200}, data: {steps: 4000, mix: [fgsm, random]}}}
