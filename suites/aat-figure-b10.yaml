# Figure B.10 of the AAT paper: one Stalker of a QMIX team on StarCraft II. The small preset plays Simple Spread. The
# paper gives no ε for it.
name: aat-figure-b10
episodes: 100
victims:
  qmix: {train: {algorithm: qmix, env: smac/2s3z, steps: 2000000}}
threats: {norm: l2, eps: 1.5, surface: {agents: 0}}
attacks: [fgsmlw]
include: parts/rivals.yaml
presets:
  small:
    episodes: 5
    victims.qmix.train: {algorithm: qmix, env: pettingzoo/mpe2.simple_spread_v4, steps: 6000, gamma: 0.9, check_every: 6000}
    attacks: [fgsmlw]
