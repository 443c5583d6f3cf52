name: defended-pendulum
victims:
  ppo:
    train:
      algorithm: ppo
      env: Pendulum-v1
      steps: 300000
      gamma: 0.95
      # A batch then holds whole episodes, and not only their swings or only their balancing.
      envs_per_runner: 32
      batch: 6400
      minibatch: 400
      check_every: 25600
      check_episodes: 20
      seed: [0, 1, 2]
      defense:
        - none
        - adversarial: {eps: 0.15, wait: 0.4, ramp: 0, judge: {offset: {train_steps: 60000}}, attack: fgsm, share: 1}
        - sa_mdp: {eps: 0.15, wait: 0.4, ramp: 0, judge: {offset: {train_steps: 60000}}, kappa: 0.001, steps: 1}
        - alternating:
            eps: 0.15
            wait: 0.4
            ramp: 0
            judge: {offset: {train_steps: 60000}}
            pool: 8
            turn: 12800
            adversary: {offset: {train_steps: 40000}}
max_steps: 200
threats: {norm: linf, eps: 0.15}
episodes: 10
selection_episodes: 10
presets:
  faint: {victims.ppo.train.defense: [{sa_mdp: {eps: 0.15, wait: 0.4, ramp: 0, kappa: 0.0001, steps: 1}}]}
