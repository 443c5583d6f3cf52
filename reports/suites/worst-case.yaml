name: worst-case
episodes: 32
victims: {ppo: ../../../shared/victims/sb3/ppo/Hopper-v3}
threats: {norm: linf, eps: 0.075}
attacks: [pgd, mad, critic, square, pa_ad, sa_rl, lookahead]
presets:
  walker: {victims.ppo: ../../../shared/victims/sb3/ppo/Walker2d-v3, threats.eps: 0.05}
  hopper-wocar:
    victims: {wocar: ../../../shared/victims/hopper-wocar}
    episodes: 50
    attacks: &few [pgd, mad, pa_ad, sa_rl, lookahead]
  walker-wocar:
    victims: {wocar: ../../../shared/victims/walker2d-wocar}
    threats.eps: 0.05
    episodes: 50
    attacks: *few
