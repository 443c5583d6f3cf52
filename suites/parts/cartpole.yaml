# For two cores, CartPole stands in for every game and task. So the published figures are left out.
presets:
  small:
    episodes: 5
    max_steps: 200
    published: []
    threats: {norm: linf, eps: 0.1}
    victims:
      cartpole: {train: &cartpole {algorithm: [ppo], env: CartPole-v1, steps: 150000, check_every: 5000, stop_return: 490}}
    substitutes:
      other: {train: {<<: *cartpole, algorithm: [a2c, acer, acktr]}}
