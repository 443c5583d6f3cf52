name: certified
victims:
  dqn-cartpole: ../../../shared/victims/sb3/dqn/CartPole-v1
  ppo-cartpole: ../../../shared/victims/sb3/ppo/CartPole-v1
  dqn-acrobot: ../../../shared/victims/sb3/dqn/Acrobot-v1
  ppo-acrobot: ../../../shared/victims/sb3/ppo/Acrobot-v1
threats: {norm: linf, eps: 0.04, certify: true}
attacks: pgd
episodes: 4
return_bounds: {search_steps: 0}
presets:
  meet:
    victims: {dqn-cartpole: ../../../shared/victims/sb3/dqn/CartPole-v1}
    threats.eps: [0.15, 0.3, 1]
    attacks: [pgd, {beam: {train_steps: 0, work: 5000}}]
    episodes: 10
    return_bounds: {least_reward: 1, search_steps: 4000, smoothing: {sigma: 0.1, budget: 0.1}}
