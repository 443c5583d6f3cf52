# Trains PPO and DQN on Pong with RLlib, and attacks them. At this size it takes days of CPU time: see `feint plan`.
name: pong
episodes: 30
selection_episodes: 10
batch: 10
victims:
  ppo:
    train: {algorithm: ppo, env: &pong {id: ALE/Pong-v5, atari: {sticky_probability: 0.25}}, steps: 10000000}
  dqn:
    train: {algorithm: dqn, env: *pong, steps: 10000000}
substitutes:
  other-ppo:
    train: {algorithm: ppo, env: *pong, steps: 10000000, seed: 1}
threats:
  - {norm: l2, eps: [0.1, 0.5, 1.5]}
  - {norm: linf, eps: 1/255}
  - {norm: linf, eps: 1/255, access: black_box}
attacks: [random, fgsm, pgd, cw, mad, {auto: {effort: quick}}]
presets:
  # PPO alone, with the network of the AAT paper's victims, until it wins. A million steps take one core an hour.
  ppo:
    episodes: 10
    victims:
      ppo:
        train: {algorithm: ppo, env: *pong, steps: 10000000, network: mnih2013, check_every: 100000, stop_return: 12}
    substitutes: {}
    max_steps: 5000
    threats: {norm: l2, eps: 0.5}
    attacks: [random, fgsm]
