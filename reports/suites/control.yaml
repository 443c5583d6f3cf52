name: control
episodes: 10
victims:
  d4pg:
    train:
      algorithm: d4pg
      env: {id: dmc/cartpole-swingup, kwargs: {repeat: 8}}
      steps: 60000
      hidden: [128, 128]
      value_range: [0, 400]
      gamma: 0.98
      update_every: 2
      envs_per_runner: 4
      check_episodes: 5
threats: {norm: linf, eps: 0.05, certify: true}
attacks:
  [random, fgsm, pgd, cw, mad, critic, square, skip, st,
   {aat: {preset: quick, checks: 0, data: {steps: 20000, mix: [fgsm, random]}}}, uap, {lookahead: {plans: 8, hold: 10, depth: 4, outlook_steps: 8000}},
   {pa_ad: &brief {train_steps: 20000}}, {tsge: *brief}, {sa_rl: *brief}, {pia: *brief}, {advrl_gan: *brief},
   {robust_sarsa: &offline {updates: 1000, data: {steps: 10000}}}, {bcq: *offline}]
