name: pong-timed
episodes: 10
max_steps: 5000
victims:
  pong-ppo: zoo:davide97l/pong-ppo
threats: {norm: l2, eps: 0.1}
attacks:
  - skip
  - {skip: {when: random}}
  - st
  - {edge: {inducing_points: 64, updates: 300, learning_rate: 0.01}}
  - {st: {when: random}}
presets:
  cartpole:
    victims: {dqn: zoo:sb3/dqn-cartpole}
    threats: {norm: linf, eps: 0.15}
    episodes: 100
