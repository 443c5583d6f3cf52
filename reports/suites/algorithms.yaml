# Does each algorithm learn? The one attack is there because a suite needs one.
name: algorithms
episodes: 20
victims:
  cartpole:
    train: {algorithm: [a2c, a3c, acer, acktr, trpo], env: CartPole-v1, steps: 150000, check_every: 5000, stop_return: 490}
  pendulum-ddpg:
    train: &pendulum {algorithm: ddpg, env: Pendulum-v1, steps: 30000, hidden: [64, 64], check_every: 2000, stop_return: -190}
  pendulum-d4pg: {train: {<<: *pendulum, algorithm: d4pg, value_range: [-800, 0], gamma: 0.98, update_every: 2}}
threats: {norm: linf, eps: 0.1}
attacks: [fgsm]
