name: auto
victims: {ppo: zoo:sb3/ppo-cartpole}
threats: {norm: linf, eps: 0.06}
attacks: beam
episodes: 10
selection_episodes: 10
presets:
  dqn:
    victims: {dqn: zoo:sb3/dqn-cartpole}
    threats.eps: 0.03
  pendulum:
    victims: {ppo: zoo:sb3/ppo-pendulum}
    threats.eps: 0.1
