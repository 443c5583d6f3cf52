# The strength of FGSM and PGD, with and without `stop_early`, for the report on speed.
name: strength
episodes: 4
max_steps: 500
victims: {pong-ppo: zoo:davide97l/pong-ppo}
threats:
  - {norm: linf, eps: 1/255}
  - {norm: l2, eps: 0.1}
attacks: [fgsm, pgd]
presets:
  hopper:
    episodes: 16
    max_steps: 1000
    victims: {hopper-wocar: {load: zoo:wocar/wocar-hopper, env: Hopper-v4}}
    threats: {norm: linf, eps: 0.075}
  early: {attacks.pgd.stop_early: true}
