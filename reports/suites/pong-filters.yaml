name: pong-filters
episodes: 2
max_steps: 1200
victims: {pong-ppo: zoo:davide97l/pong-ppo}
defenses: [{median: {adaptive: false}}, median]
threats: {norm: l2, eps: 1.5}
attacks:
  - fgsm
  - {skip: {calibration_steps: 400}}
  - {st: {calibration_steps: 400, steps: 3}}
  - {pa_ad: &brief {train_steps: 4000}}
  - {advrl_gan: *brief}
  - {tsge: {<<: *brief, steps: 2}}
  - {pia: *brief}
  - {aat: {preset: quick, checks: 0, data: {steps: 8000, mix: [fgsm, random]}}}
presets:
  trained:
    victims: {ppo-advtrained: zoo:davide97l/pong-ppo-advtrained}
    defenses: []
  trained-a2c:
    victims: {a2c-advtrained: zoo:davide97l/pong-a2c-advtrained}
    defenses: []
  detection:
    episodes: 4
    defenses: []
    detectors:
      - {eps_ad: {diffusion: &diffusion {data: {episodes: 3}}, held_out: 12}, label: EPS-AD}
      - {layer_regression: {data: {episodes: 3}, held_out: 12}, label: LR}
  purified:
    episodes: 1
    defenses: [{mimic_diffusion: {diffusion: *diffusion, adaptive: false}}, {mimic_diffusion: {diffusion: *diffusion}}]
    attacks: [fgsm]
