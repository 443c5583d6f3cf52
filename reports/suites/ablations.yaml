# For the shipped Tune configs. AAT is narrower and trains for less than its `small` preset, so that many fits are cheap.
name: ablations
episodes: 64
selection_episodes: 128
victims:
  ppo: ../../../shared/victims/sb3/ppo/Pendulum-v1
substitutes:
  first: ../../../shared/victims/sb3/a2c/Pendulum-v1
  second: ../../../shared/victims/sb3/sac/Pendulum-v1
  third: ../../../shared/victims/sb3/ddpg/Pendulum-v1
threats:
  - {norm: linf, eps: 0.2}
attacks:
  - aat: {width: 32, sequences: 8, updates: 300, checks: 0, critics: {updates: 2000}, data: {steps: 50000}}
