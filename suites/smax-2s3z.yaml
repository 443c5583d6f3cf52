# A QMIX team on SMAX's 2s3z, which needs no StarCraft II, with one Stalker attacked. It needs the `smax` extra.
name: smax-2s3z
episodes: 128
selection_episodes: 32
victims:
  qmix:
    train:
      algorithm: qmix
      env: smax/2s3z
      steps: 1500000
      envs_per_runner: 32
      update_every: 8
      reward_scale: 10
      explore_steps: 100000
      check_every: 100000
      check_episodes: 64
      stop_return: 1.9
threats:
  - {norm: l2, eps: 1.5, surface: {agents: [ally_0]}}
attacks: [random, fgsm, fgsmlw, pgd, cw, mad, skip, st, edge, aat, {auto: {effort: quick}}]
