# Trains two CartPole policies with RLlib and attacks them, as a white box and from a substitute.
# AAT first collects its data and trains, at a fraction of its usual size.
name: quickstart
film: true
episodes: 10
selection_episodes: 5
victims:
  dqn:
    train:
      algorithm: dqn
      env: CartPole-v1
      steps: 100000
      hidden: [128, 128]
      n_step: 10
      target_every: 128
      check_every: 2000
      check_episodes: 20
      stop_return: 490
  ppo:
    train: {algorithm: ppo, env: CartPole-v1, steps: 100000, check_episodes: 20, stop_return: 490}
substitutes:
  other-ppo:
    train: {algorithm: ppo, env: CartPole-v1, steps: 100000, check_episodes: 20, stop_return: 490, seed: 1}
threats:
  - {norm: linf, eps: [0.06, 0.12]}
  - {norm: linf, eps: 0.06, access: black_box}
attacks: [random, fgsm, pgd, cw, mad, {auto: {effort: quick}}, {aat: {preset: quick}}]
