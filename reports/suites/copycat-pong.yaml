name: copycat-pong
episodes: 10
max_steps: 5000
victims: {pong-ppo: ../../../shared/victims/pong-ppo}
targets: {pong-a2c-advtrained: ../../../shared/victims/pong-a2c-advtrained}
threats: {norm: linf, eps: [2/255, 4/255, 8/255], surface: newest_frame, target: pong-a2c-advtrained}
attacks: [copycat]
