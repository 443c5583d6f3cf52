name: adversaries
episodes: 64
victims:
  ppo: ../../../shared/victims/sb3/ppo/Pendulum-v1
threats: {norm: linf, eps: 0.2}
attacks:
  - pia
  - {pia: {control: random_choices}}
  - advrl_gan
  - {advrl_gan: {control: random_choices}}
presets:
  cartpole:
    victims: {dqn: ../../../shared/victims/sb3/dqn/CartPole-v1}
    threats: {norm: linf, eps: 0.05}
