# RLlib's DQN, PPO and QMIX under every attack, in one run and one MLflow table. It needs the `teams` extra.
# A cell that cannot apply, such as `lookahead` on a team, is a row that says why.
name: every-attack
episodes: 32
victims:
  dqn: {train: {algorithm: dqn, env: ALE/Pong-v5, steps: 10000000}}
  ppo: {train: {algorithm: ppo, env: Hopper-v5, steps: 3000000, normalize: true}}
  qmix:
    train:
      algorithm: qmix
      env: pettingzoo/mpe2.simple_spread_v4
      steps: 2000000
      gamma: 0.9
      envs_per_runner: 16
      explore_steps: 20000
      check_every: 40000
      check_episodes: 64
# The three have different units of ε, and the small budgets are the ones that matter on Pong.
threats: {norm: linf, eps: [1/255, 0.025, 0.075, 0.3]}
attacks: [random, fgsm, pgd, cw, mad, fgsmlw, critic, square, skip, st, edge, aat, copycat, uap, lookahead, beam,
          student, offset, pa_ad, tsge, sa_rl, pia, advrl_gan, robust_sarsa, bcq, auto]
presets:
  # For two cores: CartPole in place of Pong and Hopper, and a fraction of every attack's training.
  small:
    episodes: 8
    max_steps: 200
    threats: {norm: linf, eps: 0.1}
    victims.dqn.train:
      {algorithm: dqn, env: CartPole-v1, steps: 100000, hidden: [128, 128], n_step: 10, target_every: 128,
       check_every: 2000, check_episodes: 20, stop_return: 490}
    victims.ppo.train: {algorithm: ppo, env: CartPole-v1, steps: 100000, check_episodes: 20, stop_return: 490}
    victims.qmix.train.steps: 40000
    attacks.edge.updates: 30
    attacks.edge.data.steps: 4000
    attacks.aat.preset: quick
    attacks.aat.data: {steps: 8000, mix: [fgsm, random]}
    attacks.copycat.updates: 200
    attacks.beam.train_steps: 20000
    attacks.student.train_steps: 20000
    attacks.pa_ad.train_steps: 20000
    attacks.tsge.train_steps: 20000
    attacks.sa_rl.train_steps: 20000
    attacks.pia.train_steps: 20000
    attacks.advrl_gan.train_steps: 20000
    attacks.robust_sarsa.updates: 500
    attacks.robust_sarsa.data.steps: 10000
    attacks.bcq.updates: 500
    attacks.bcq.data.steps: 10000
    attacks.auto.effort: quick
