name: adversaries
episodes: 64
victims:
  ppo: zoo:sb3/ppo-pendulum
threats: {norm: linf, eps: 0.2}
attacks:
  - pia
  - {pia: {control: random_choices}}
  - advrl_gan
  - {advrl_gan: {control: random_choices}}
presets:
  cartpole:
    victims: {dqn: zoo:sb3/dqn-cartpole}
    threats: {norm: linf, eps: 0.05}
