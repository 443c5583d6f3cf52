name: defended-ppo
victims:
  ppo:
    train:
      algorithm: ppo
      env: {id: CartPole-v1, kwargs: {max_episode_steps: 200}}
      steps: 100000
      envs_per_runner: 32
      check_every: 10000
      check_episodes: 20
      seed: [0, 1, 2]
      defense:
        - none
        - adversarial: {eps: 0.07}
        - sa_mdp: {eps: 0.07}
        - alternating: {eps: 0.07, adversary: {offset: {train_steps: 8000}}}
max_steps: 200
threats: {norm: linf, eps: 0.07}
episodes: 10
selection_episodes: 10
