# The victim and its substitutes are four training runs of plain PPO.
name: hopper-black
episodes: 50
victims: {policy: "zoo:sppo/ppo-hopper-1"}
substitutes:
  second: zoo:sppo/ppo-hopper-2
  third: zoo:sppo/ppo-hopper-3
  fourth: zoo:sppo/ppo-hopper-4
threats: {norm: linf, eps: 0.075, access: black_box}
attacks:
  - random
  - fgsm
  - pgd
  - aat: {seed: 0}
  - aat: {seed: 1}
  - aat: {seed: 2}
