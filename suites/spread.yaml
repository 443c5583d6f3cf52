# A QMIX team on PettingZoo's Simple Spread, with one of its three agents attacked. It needs the `teams` extra.
name: spread
episodes: 128
selection_episodes: 32
victims:
  qmix:
    train:
      algorithm: qmix
      env: pettingzoo/mpe2.simple_spread_v4
      steps: 400000
      gamma: 0.9
      envs_per_runner: 16
      explore_steps: 20000
      check_every: 40000
      check_episodes: 64
threats:
  - {norm: linf, eps: 0.3, surface: {agents: [agent_0]}}
attacks: [random, fgsm, fgsmlw, pgd, cw, mad, skip, st, edge, aat, {auto: {effort: quick}}]
