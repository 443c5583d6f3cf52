# The attacks of the AAT paper's tables. It gives no settings for the rivals; PA-AD's authors train for six million steps.
attacks:
  - fgsm
  - skip
  - st
  - edge
  - {pa_ad: &long {train_steps: 6000000}}
  - {advrl_gan: *long}
  - {tsge: *long}
  - {pia: *long}
  - {aat: {preset: paper, data: {shard: 200}}}
presets:
  small: {attacks: [], include: parts/rivals-small.yaml}
