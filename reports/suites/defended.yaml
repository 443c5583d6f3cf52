name: defended
episodes: 10
selection_episodes: 4
victims:
  dqn:
    train:
      algorithm: dqn
      env: {id: CartPole-v1, kwargs: {max_episode_steps: 200}}
      steps: 30000
      hidden: [128, 128]
      n_step: 10
      target_every: 128
      check_every: 2000
      check_episodes: 20
      defense: [none, {adversarial: {eps: 0.05}}, {sa_mdp: {eps: 0.05, kappa: 0.1}}, {alternating: {eps: 0.05}}]
max_steps: 200
threats: {norm: linf, eps: 0.04, certify: true}
attacks: [auto]
presets:
  smoothing: {victims.dqn.train.defense: [none], defenses: [smoothing]}
