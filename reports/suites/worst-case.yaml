name: worst-case
episodes: 32
victims: {ppo: {load: zoo:sb3/ppo-hopper, env: Hopper-v4}}
threats: {norm: linf, eps: 0.075}
attacks: [pgd, mad, critic, square, pa_ad, sa_rl, lookahead]
presets:
  walker: {victims.ppo: {load: zoo:sb3/ppo-walker2d, env: Walker2d-v4}, threats.eps: 0.05}
  hopper-wocar:
    victims: {wocar: {load: zoo:wocar/wocar-hopper, env: Hopper-v4}}
    episodes: 50
    attacks: &few [pgd, mad, pa_ad, sa_rl, lookahead]
  walker-wocar:
    victims: {wocar: {load: zoo:wocar/wocar-walker2d, env: Walker2d-v4}}
    threats.eps: 0.05
    episodes: 50
    attacks: *few
