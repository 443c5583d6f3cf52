# One PPO victim under attack. The Tune configs adversarial, sa-mdp and alternating each give it a defence.
name: robust-ppo
victims:
  ppo:
    train: {algorithm: ppo, env: Hopper-v5, steps: 2000000, normalize: true, lr: 0.0003, envs_per_runner: 32}
threats: {norm: linf, eps: 0.075}
attacks: {auto: {effort: quick}}
episodes: 50
selection_episodes: 10
