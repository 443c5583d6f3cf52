name: pong-timed
episodes: 10
max_steps: 5000
victims:
  pong-ppo: ../../../shared/victims/pong-ppo
threats: {norm: l2, eps: 0.1}
attacks: [skip, {skip: {when: random}}, st, edge, {st: {when: random}}]
presets:
  cartpole:
    victims: {dqn: ../../../shared/victims/sb3/dqn/CartPole-v1}
    threats: {norm: linf, eps: 0.15}
    episodes: 100
