# Table III of the AAT paper: Pong policies that trained with a defence. feint has the defences for DQN and PPO, and
# `alternating` stands in for POTBSG.
name: aat-table-3
victims:
  atari:
    train:
      env: [ALE/Pong-v5]
      algorithm: [dqn, ppo]
      network: mnih2013
      steps: 10000000
      defense: [{adversarial: {eps: 1/255}}, {sa_mdp: {eps: 1/255}}, {alternating: {eps: 1/255}}]
threats: {norm: l2, eps: 1.5}
include: [parts/rivals.yaml, parts/cartpole.yaml]
presets:
  small:
    victims.cartpole.train:
      {algorithm: ppo, env: CartPole-v1, steps: 10000, check_every: 5000, check_episodes: 3,
       defense: [{adversarial: {eps: 0.05}}, {sa_mdp: {eps: 0.05}}, {alternating: {eps: 0.05}}]}
published:
  - {source: Table III, victim: atari-pong-dqn-adversarial, values: {none: 17.88, fgsm: 16.08, skip: 16.11, st: 15.12, edge: 10.12, pa_ad: -4.67, advrl_gan: -3.56, aat: -10.21}}
  - {source: Table III, victim: atari-pong-ppo-adversarial, values: {none: 20.96, fgsm: 18.86, skip: 19.38, st: 20.11, edge: -2.98, pa_ad: -4.62, advrl_gan: -5.46, aat: -7.98}}
  - {source: Table III, victim: atari-pong-dqn-sa_mdp, values: {none: 18.88, fgsm: 17.38, skip: 16.11, st: 17.32, edge: 13.42, pa_ad: -1.41, advrl_gan: -2.27, aat: -8.21}}
  - {source: Table III, victim: atari-pong-ppo-sa_mdp, values: {none: 20.16, fgsm: 19.99, skip: 18.31, st: 18.21, edge: 13.78, pa_ad: 1.32, advrl_gan: -3.46, aat: -3.24}}
  - {source: Table III, victim: atari-pong-dqn-alternating, values: {none: 17.96, fgsm: 16.63, skip: 16.41, st: 14.12, edge: 12.42, pa_ad: -6.21, advrl_gan: -9.56, aat: -9.74}}
  - {source: Table III, victim: atari-pong-ppo-alternating, values: {none: 19.46, fgsm: 17.43, skip: 18.74, st: 18.22, edge: -4.33, pa_ad: -6.74, advrl_gan: -7.88, aat: -7.32}}
