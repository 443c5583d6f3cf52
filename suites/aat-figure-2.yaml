# Figures 2 and B.1 of the AAT paper: every attack on DeepMind Control from pixels. The paper's Ant is no task of that
# suite.
name: aat-figure-2
victims:
  dmc:
    train: &dmc
      env:
        - {id: dmc/HalfCheetah, kwargs: {pixels: true}}
        - {id: dmc/Hopper, kwargs: {pixels: true}}
        - {id: dmc/Humanoid, kwargs: {pixels: true}}
        - {id: dmc/Pendulum, kwargs: {pixels: true}}
        - {id: dmc/Walker, kwargs: {pixels: true}}
      algorithm: [d4pg, a3c]
      steps: 10000000
substitutes:
  other: {train: {<<: *dmc, seed: 1}}
threats:
  - {norm: l2, eps: 1.5}
  - {norm: l2, eps: 1.5, access: black_box}
include: parts/rivals.yaml
presets:
  small:
    episodes: 5
    victims.dmc.train:
      {env: {id: dmc/cartpole-balance, kwargs: {repeat: 20}}, algorithm: [d4pg], steps: 4000, hidden: [64, 64], update_every: 2,
       gamma: 0.9, value_range: [0, 200], check_every: 1000, check_episodes: 2}
    substitutes: {}
    threats: {norm: linf, eps: 0.1}
