name: certified
victims:
  dqn-cartpole: zoo:sb3/dqn-cartpole
  ppo-cartpole: zoo:sb3/ppo-cartpole
  dqn-acrobot: zoo:sb3/dqn-acrobot
  ppo-acrobot: zoo:sb3/ppo-acrobot
threats: {norm: linf, eps: 0.04, certify: true}
attacks: pgd
episodes: 4
return_bounds: {search_steps: 0}
presets:
  meet:
    victims: {dqn-cartpole: zoo:sb3/dqn-cartpole}
    threats.eps: [0.15, 0.3, 1]
    attacks: [pgd, {beam: {train_steps: 0, work: 5000}}]
    episodes: 10
    return_bounds: {least_reward: 1, search_steps: 4000, smoothing: {sigma: 0.1, budget: 0.1}}
