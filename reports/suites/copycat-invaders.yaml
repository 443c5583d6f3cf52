name: copycat-invaders
episodes: 10
max_steps: 5000
victims:
  ppo: ../../../shared/victims/spaceinvaders-ppo
targets:
  untrained: {train: {algorithm: dqn, env: ALE/SpaceInvaders-v5, steps: 0}, action_mode: sample}
threats: {norm: linf, eps: [4/255, 8/255, 12/255], surface: newest_frame, target: untrained}
attacks: [copycat]
