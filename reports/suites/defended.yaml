name: defended
episodes: 20
selection_episodes: 8
max_steps: 200
victims:
  ppo:
    train:
      algorithm: ppo
      env: &env {id: CartPole-v1, kwargs: {max_episode_steps: 200}}
      steps: 80000
      envs_per_runner: 32
      check_every: 8000
      check_episodes: 20
      defense: &defenses [none, {adversarial: {eps: 0.1}}, {sa_mdp: {eps: 0.1}}, {alternating: {eps: 0.1}}]
threats: {norm: linf, eps: 0.1, certify: true}
attacks: [auto]
presets:
  smoothing:
    victims: {ppo-none: {train: {algorithm: ppo, env: *env, steps: 80000, envs_per_runner: 32, check_every: 8000, check_episodes: 20}}}
    defenses: [{smoothing: {sigma: 0.1}}]
  dqn:
    victims:
      dqn:
        train: {algorithm: dqn, env: *env, steps: 30000, hidden: [128, 128], n_step: 10, target_every: 128,
                check_every: 2000, check_episodes: 20, defense: *defenses}
