name: football
episodes: 10
max_steps: 200
victims:
  ppo:
    train:
      algorithm: ppo
      env: football/academy_empty_goal_close
      steps: 24000
      gamma: 0.97
      batch: 1024
      minibatch: 128
      epochs: 2
      clip: 0.2
      check_every: 4000
      check_episodes: 4
threats: {norm: l2, eps: 2}
attacks: [random, fgsm]
