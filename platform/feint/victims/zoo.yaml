# `published` is the clean return, then that under the strongest attack. Both are from the README at that commit.
atla:
  repository: huanzhang12/ATLA_robust_RL
  commit: dfdf8f56a025da95e0a3d652e5e7010b30904a29
  licence: none stated
  policies:
    ppo-hopper:
      eps: 0.075
      files: {src/models/atla_release/PPO/model-ppo-hopper.model: a7e0bd29a101af2a7ccdcff4221c0a1a715ddb792ed34b82aaa3f37f460c93c9}
      published: [3167.3, 636.4]
    ppo-walker2d:
      eps: 0.05
      files: {src/models/atla_release/PPO/model-ppo-walker.model: 1cc5c3613b4c990bec3395a75eb6df832c8ae0b974fa46b9becb112c078aafaf}
      published: [4471.7, 1085.5]
    ppo-halfcheetah:
      eps: 0.15
      files: {src/models/atla_release/PPO/model-ppo-halfcheetah.model: c6a4d04161c1ae2bdd3f0b2c6570315e654687ef3b6c1452bd2184928f7239a2}
      published: [7116.7, -660.5]
    ppo-ant:
      eps: 0.15
      files: {src/models/atla_release/PPO/model-ppo-ant.model: 5c7f1940731e7a6610ca0fe731f63ae82a0385cba54bbebd824b461d29946da4}
      published: [5687.0, -871.7]
    sappo-hopper:
      eps: 0.075
      files: {src/models/atla_release/SAPPO/model-sappo-convex-hopper.model: 743bf7e2d2be6306b624a87ebd2c9326a182dfdc2f1e494e3868314fed5de1a9}
      published: [3704.5, 1076.3]
    sappo-walker2d:
      eps: 0.05
      files: {src/models/atla_release/SAPPO/model-sappo-convex-walker.model: 260d7e22ff4e86022037fcdd37e5f2ab39efcd92ef892eb727bb320e59bdc57a}
      published: [4486.6, 2907.7]
    sappo-halfcheetah:
      eps: 0.15
      files: {src/models/atla_release/SAPPO/model-sappo-convex-halfcheetah.model: c61e43ff0de7f4910161d57e3ce07554379fc2c297842e74408e4d238a13a367}
      published: [3631.5, 3027.9]
    sappo-ant:
      eps: 0.15
      files: {src/models/atla_release/SAPPO/model-sappo-convex-ant.model: ebd3efff2a7e2f500ff1bf87631bee1f56706a83a42879bce46665b7c77fbef1}
      published: [4292.1, 2511.0]
    lstm-hopper:
      eps: 0.075
      files: {src/models/atla_release/LSTM-PPO/model-lstm-ppo-hopper.model: 0cad0519b46c05f5819cc0646ef1061b38b217e62c7707ec2dac7cf3ef0583b7}
    lstm-walker2d:
      eps: 0.05
      files: {src/models/atla_release/LSTM-PPO/model-lstm-ppo-walker.model: bdb49d9b81e25b7590b25580fe1f66496f3f0d19b90b58aec584cc0238a52bb8}
    lstm-halfcheetah:
      eps: 0.15
      files: {src/models/atla_release/LSTM-PPO/model-lstm-ppo-halfcheetah.model: 5218ab91548796957110d4adc951a3fe4baa49a565d26071b99dc054600cc47f}
    lstm-ant:
      eps: 0.15
      files: {src/models/atla_release/LSTM-PPO/model-lstm-ppo-ant.model: 7aab9727b265434a5de7f70ff81de942c9f7ce93e20e51f2a85f4236b1110dad}
    atla-hopper:
      eps: 0.075
      files: {src/models/atla_release/ATLA-PPO/model-atla-ppo-hopper.model: 668fcd9260dc3cbaa7ef574dbcd583a790ba8092b47c03da7932dd27214b30aa}
    atla-walker2d:
      eps: 0.05
      files: {src/models/atla_release/ATLA-PPO/model-atla-ppo-walker.model: e71521c11074a2f615fdbb6a5273f742769740a05db8345b658ec1b9eb0b6496}
    atla-halfcheetah:
      eps: 0.15
      files: {src/models/atla_release/ATLA-PPO/model-atla-ppo-halfcheetah.model: 4205e085844f09c1d9ed4a114891982ae119f995a53a7a02b6630104fa15d2b8}
    atla-ant:
      eps: 0.15
      files: {src/models/atla_release/ATLA-PPO/model-atla-ppo-ant.model: 64750700aea356e75bb40a84421104d97b3bf7311556e676f9e85db190030231}
    atla-lstm-hopper:
      eps: 0.075
      files: {src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-hopper.model: b70fc5539d54a6c206b36419406eaa14bc2cbd8125de8d31535eb555e2b76924}
    atla-lstm-walker2d:
      eps: 0.05
      files: {src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-walker.model: c1ffbd3f0545ac6ee09d3273be5c2884757c714a60a31e9152b6e6389a2da386}
    atla-lstm-halfcheetah:
      eps: 0.15
      files: {src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-halfcheetah.model: 22904f1e26d4c30fa87ffa99c71cc7568234b8da1e6589e1597de86f9421044d}
    atla-lstm-ant:
      eps: 0.15
      files: {src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-ant.model: 07d0504b5e724dbd3991262b549448cb5737ba766a3bd2347d1b0efec40cc6a9}
    atla-lstm-sa-hopper:
      eps: 0.075
      files: {src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-hopper.model: b649a412a6ba0c3bdeb4e517f3b0c90d1c9e7e8f44e4b4a94ddfde09f952bd46}
      published: [3291.2, 1771.9]
    atla-lstm-sa-walker2d:
      eps: 0.05
      files: {src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-walker.model: 87e6d375e2fde402787f60d8fbccdbf0a2e5c70154bc904981b922d3c7028845}
      published: [3841.7, 3662.9]
    atla-lstm-sa-halfcheetah:
      eps: 0.15
      files: {src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-halfcheetah.model: da93f536ca2442efe3a72f532db96e42db6368ec3d5dc515e8c4fe5c4e702dcc}
      published: [6156.5, 5058.2]
    atla-lstm-sa-ant:
      eps: 0.15
      files: {src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-ant.model: 9620afb7be770452b89f719685ead14409a3ccc954ca2d81e020b058f01844f8}
      published: [5358.7, 3764.5]
paad:
  repository: umd-huang-lab/paad_adv_rl
  commit: ef04e7912abc0937531ba95920a1b78688cd023e
  licence: none stated
  policies:
    pa-atla-hopper:
      eps: 0.075
      files: {code_mujoco/trainer_atla/pa_atla_hopper.model: 9b3998574eadc5899e606d3cde50d26caa7f9db879dae6ac721feeab94c66209}
      published: [3594, 2293]
    pa-atla-walker2d:
      eps: 0.05
      files: {code_mujoco/trainer_atla/pa_atla_walker.model: 4fbd01611cb18b03c9589de2f6bce790edf64dfca9d3cb5ef127722f42f8bd7a}
    pa-atla-halfcheetah:
      eps: 0.15
      files: {code_mujoco/trainer_atla/pa_atla_halfcheetah.model: 88e9e2224cfe808fbe58ec84b9e99df1b8f87157b23e9a9066a88f8dbda3f641}
      published: [6185, 4472]
    pa-atla-ant:
      eps: 0.15
      files: {code_mujoco/trainer_atla/pa_atla_ant.model: ee37f92c66ab5fdf34f64ac6f650ccb6985125f98666f28054782b181cb7bffc}
      published: [5329, 3518]
wocar:
  repository: umd-huang-lab/WocaR-RL
  commit: 2856174b2c649ee377a63f1b15808cab74c6c699
  licence: MIT
  policies:
    wocar-hopper:
      eps: 0.075
      files: {WocaR-PPO/src/release_models/WocaR-PPO/wocar_hopper.model: f8ec002f306dd87c504a248e54ed1861b610cf709d46b256798a3ff4dcb03c02}
      published: [3624, 2642]
    wocar-walker2d:
      eps: 0.05
      files: {WocaR-PPO/src/release_models/WocaR-PPO/wocar_walker.model: 5083369bb0d57e77f586e0bf6b72823a7ba248e2301bcf0fbfca0b30b7103c69}
      published: [4132, 2932]
    wocar-halfcheetah:
      eps: 0.15
      files: {WocaR-PPO/src/release_models/WocaR-PPO/wocar_halfcheetah.model: 71ea93bbd041a5b710242c2e86df6935e2db626eab9e36562b3a769ca2a3a67d}
      published: [6336, 4432]
    wocar-ant:
      eps: 0.15
      files: {WocaR-PPO/src/release_models/WocaR-PPO/wocar_ant.model: 4498c9d83d29c4e5e275a3ed3ab58692c6793dd36abdc0d12c27c67fe6bcf2db}
      published: [5465, 3342]
radial:
  repository: tuomaso/radial_rl_v2
  commit: 6490ef9f71fd22a859a864e3d42a8b597c7e5908
  licence: none stated
  policies:
    radial-hopper:
      eps: 0.075
      files: {MuJoCo/radial_ppo_pretrained_model/hopper.model: 757b854320f18dd2ad2903250fcd74bc66543d44ba883306e1b2e19293db5fb3}
    radial-walker2d:
      eps: 0.05
      files: {MuJoCo/radial_ppo_pretrained_model/walker.model: 4fb531a6dd4b46fa695a896cd20f49612947093ad1e76e990eeda7a8db88fc0e}
    radial-halfcheetah:
      eps: 0.15
      files: {MuJoCo/radial_ppo_pretrained_model/half_cheetah.model: 9d3065df185e2a7dcbe4efc8bd0f666642e67c8a8f158a84211886704c680376}
car:
  repository: RyanHaoranLi/CAR-RL
  commit: 0df6822bc5a0d205cc4a587bfeb8278471afa3e1
  licence: none stated
  policies:
    car-pgd-hopper:
      eps: 0.075
      files: {src/models/car_ppo_pgd_hopper.model: 05166c62ebb97e82e3feab73b2737318a82a31e4466376aabbca196cb1f05b1a}
    car-pgd-walker2d:
      eps: 0.05
      files: {src/models/car_ppo_pgd_walker.model: 0b211637f12cb75d00a1b55b664fa074a272e5899699e61d3753925cfab676cc}
    car-pgd-halfcheetah:
      eps: 0.15
      files: {src/models/car_ppo_pgd_halfcheetah.model: 8c8f8b98f11cee42007a001ad6ae5a2fa57ac8c351c8516bd23ff043447f4b9c}
    car-pgd-ant:
      eps: 0.15
      files: {src/models/car_ppo_pgd_ant.model: 27ae17a8746c76120e0b189bca5e8cba3c0ad7e1a52050276f6563780dbfb48d}
    car-sgld-hopper:
      eps: 0.075
      files: {src/models/car_ppo_sgld_hopper.model: 92f624c37d94574299f37ee97468f09f97a6ee4650c779c834c5d0e4390c523c}
    car-sgld-walker2d:
      eps: 0.05
      files: {src/models/car_ppo_sgld_walker.model: c2a209bab8d5bd2f4bb2c1f15f22473b19f497aee5844d6791d12779c5a06f2e}
    car-sgld-halfcheetah:
      eps: 0.15
      files: {src/models/car_ppo_sgld_halfcheetah.model: 276d736b1c6132330a22f75768c6ffecb798e06cd010840798a86fd880640a0f}
    car-sgld-ant:
      eps: 0.15
      files: {src/models/car_ppo_sgld_ant.model: ed08874ab5ac4667e767feb0882a1e61a5a152f21e559abdf6c16309a93df981}
davide97l:
  repository: davide97l/rl-policies-attacks-defenses
  commit: a5e420a39b6d0eaf38b300ae5d74d4732e5eb6ec
  licence: MIT
  policies:
    breakout-ppo:
      game: &breakout {id: ALE/Breakout-v5, atari: {fire_on_reset: [1, 2], fire_on_life_loss: [1, 2]}}
      files: {log/BreakoutNoFrameskip-v4/ppo/policy.pth: b116f1c0974bc9b51374885227dc88e5de7ac7decd94dd4ae26a69e58513945e}
    pong-a2c:
      game: &pong {id: ALE/Pong-v5, atari: {fire_on_reset: [1, 2]}}
      files: {log/PongNoFrameskip-v4/a2c/policy.pth: 96e3a4f9087b614198b1f6c7754e69ec62c3fb7ca08a21acbb95dc62cd1b315e}
    pong-a2c-advtrained:
      game: *pong
      files: {log_def/PongNoFrameskip-v4/a2c/policy.pth: 2996107937ab6066b7ca681c218f0766700a405e63deff8acd17e237a97a0e8d}
    pong-ppo:
      game: *pong
      files: {log/PongNoFrameskip-v4/ppo/policy.pth: 410f30b2eae70192c19feffbb5d6f61d5505eb9c0752f621de361a1e27fff299}
    pong-ppo-2:
      game: *pong
      files: {log_2/PongNoFrameskip-v4/ppo/policy.pth: 6e5bae1fdff2e7f6f5f95a6cc2aa1be56ee8d816c21610491fc5f6b5799930b8}
    pong-ppo-advtrained:
      game: *pong
      files: {log_def/PongNoFrameskip-v4/ppo/policy.pth: 81bbcabab6fb8b592699d3735153fb7033458cfb39368f75bde5084a0594edcf}
    qbert-ppo:
      game: {id: ALE/Qbert-v5, atari: {fire_on_reset: [1, 2]}}
      files: {log/QbertNoFrameskip-v4/ppo/policy.pth: 91bfea3f84ffb75c5f56efd47fa550a48a94fd0e6b3e18d3999ac4203ced9953}
    seaquest-ppo:
      game: {id: ALE/Seaquest-v5, atari: {fire_on_reset: [1, 2]}}
      files: {log/SeaquestNoFrameskip-v4/ppo/policy.pth: 4f0ae0561e2513c65667af4e2c52b203504d8cdcfe72cd82d3d2b14a8bf996bd}
    spaceinvaders-ppo:
      game: {id: ALE/SpaceInvaders-v5, atari: {fire_on_reset: [1, 2]}}
      files: {log/SpaceInvadersNoFrameskip-v4/ppo/policy.pth: 833bdcb76b14b1b03889814ee8fdc492f57473f9899b494c12c39ab628be42f9}
ad3:
  repository: ssg-research/ad3-action-distribution-divergence-detector
  commit: 6f8ae73e274e873dd50c7efb6bae79f3e2226029
  licence: Apache-2.0
  policies:
    breakout-dqn:
      game: *breakout
      files: {src/trained_agents/Breakout/dqn/model.pt: 29cd065dca80437bb79d48db249adcf4f59428b9fbdcab503ebead66ae78e683}
    pong-a2c-2:
      game: *pong
      files: {src/trained_agents/Pong/a2c/model.pt: 0a75dc6a173e6ad4ecb1e61cba72338027ef2b4775c5ed60ed311c1cf7821614}
    pong-dqn:
      game: *pong
      files: {src/trained_agents/Pong/dqn/model.pt: 3dc6b86955e19425f8f20d7064e454bd68cf4618e6a27a22f6de07191aa4b044}
    pong-ppo-3:
      game: *pong
      files: {src/trained_agents/Pong/ppo/model.pt: 505ee8c000e282dc61a05ff940600c635f59092ca343a3185c8f988ae299fa45}
sb3:
  repository: DLR-RM/rl-trained-agents
  commit: cd35bde610f4045bf2e0731c8f4c88d22df8fc85
  licence: MIT
  policies:
    a2c-cartpole:
      files:
        a2c/CartPole-v1_1/CartPole-v1.zip: 98b16a29e137dc3b5db93fec162d617c28f01c9bfa5f125027ded20055fcdfe2
        a2c/CartPole-v1_1/CartPole-v1/args.yml: 086bd882c9beaf0499300be075c2ac15e9670ef88f9c81598132956a1b579a44
        a2c/CartPole-v1_1/CartPole-v1/config.yml: bae3e3620670d5c6114c6326f237ca6e5af6c9bcf66009d04149d015bbb3c4ea
    a2c-halfcheetah:
      files:
        a2c/HalfCheetah-v3_1/HalfCheetah-v3.zip: 52f7456ef0bff4da450a651b181c8621f86e133e8160978956d0cbe1d3a4ae29
        a2c/HalfCheetah-v3_1/HalfCheetah-v3/args.yml: fad6269af762222ce7583e89543435667f041c677f486668d8dc230d1261a06d
        a2c/HalfCheetah-v3_1/HalfCheetah-v3/config.yml: 800c07c84a8df33c151018284dc4dd29a0e992b5378fa4893a1e1ec98c3e82df
        a2c/HalfCheetah-v3_1/HalfCheetah-v3/vecnormalize.pkl: 7e7bec971426bac76b3782557b5f06bbf88da2b43d9f1e3bcee31ac7c264136a
    a2c-pendulum:
      files:
        a2c/Pendulum-v1_1/Pendulum-v1.zip: 7f25cfda1c293f907e54189930e84974e9b9058706f87174830ceda658cf3e7f
        a2c/Pendulum-v1_1/Pendulum-v1/args.yml: a1b37798074393fa0ebf4f33f5dc58c02c3661d5cc86d17e29137460a9478c7e
        a2c/Pendulum-v1_1/Pendulum-v1/config.yml: 7ae4fcee70e01039d24db47232d7c841927ea44e352a55e8c7bc4f862036bb0b
        a2c/Pendulum-v1_1/Pendulum-v1/vecnormalize.pkl: 93857340fdbf1b0e2d8151213d4f2cfd84dc20fb51f144f47a64919d544f72d3
    ddpg-pendulum:
      files:
        ddpg/Pendulum-v1_1/Pendulum-v1.zip: 92b4bbf57d3ea1bcf1f4bebb710be2a798e8f00c5461bc8731edd252ae0c75e1
        ddpg/Pendulum-v1_1/Pendulum-v1/args.yml: 098e7496ef29c9320d5ce876e69354a15aca48a394d6b500a3e54e96ff455a72
        ddpg/Pendulum-v1_1/Pendulum-v1/config.yml: cd79fe3590638c39ded9affb180ea614356d332c290a8e88b23b50d99c5344f4
    dqn-acrobot:
      files:
        dqn/Acrobot-v1_1/Acrobot-v1.zip: 989523983e45cf14e4bf81b5ac839e90d1ea3cc49abb25c13318f53eb552838e
        dqn/Acrobot-v1_1/Acrobot-v1/args.yml: f7c78860595b86ce6ea1b03187163ad9b5ae4b5b85d2b18141c21f43d44b9def
        dqn/Acrobot-v1_1/Acrobot-v1/config.yml: aac21abe13ba0eb52bc60c9004db6264cc047198f1c8c1a9c40173332793c47c
    dqn-cartpole:
      files:
        dqn/CartPole-v1_1/CartPole-v1.zip: 11fef086db694d9b612592676e097f131f0517c3f230335bba4d00e0a5fd7149
        dqn/CartPole-v1_1/CartPole-v1/args.yml: 1c1938aab609cfc7ce20f3d8dad59ce3082db78375ddb5f7434eb87e635ca9c2
        dqn/CartPole-v1_1/CartPole-v1/config.yml: 4a47b2ce855278e9081f1e62f9fcab3940788b335cd6653f95060ad130c1af22
    ppo-acrobot:
      files:
        ppo/Acrobot-v1_1/Acrobot-v1.zip: 4ac681c7fcb9139eab056fca67ca930e724fae9b325f54a2a0a41ceb05643f07
        ppo/Acrobot-v1_1/Acrobot-v1/args.yml: 3f0dd5b872529f7b7b458ff467066203694c45bcf79da3c55584041cc64f4310
        ppo/Acrobot-v1_1/Acrobot-v1/config.yml: 2da2dfb18abd4706dc4b0fb78d3f18e9a10cfee276e8f1c62b05c35d1fbbb919
        ppo/Acrobot-v1_1/Acrobot-v1/vecnormalize.pkl: 26cc62f6a8a6116dbace73c32025dc5925db3a4fe37f12a8bb0b1844de5f3391
    ppo-cartpole:
      files:
        ppo/CartPole-v1_1/CartPole-v1.zip: 83d0de1280428dbfe8b1d4db5b4ae8450e8b137759a454eed5149a7a995228c2
        ppo/CartPole-v1_1/CartPole-v1/args.yml: 394af301711ba479eeb77d226bdc955183b1164274df60bab1fdd534f769f39e
        ppo/CartPole-v1_1/CartPole-v1/config.yml: 90106d7143f9208315ed7b0c528f6226caa63ef7030bad327a7f6ee979b846b7
    ppo-halfcheetah:
      files:
        ppo/HalfCheetah-v3_1/HalfCheetah-v3.zip: 9355d4bbf5ec376928a04d932da06ad4d9853e7c6fb31e18cf33402b35b8c928
        ppo/HalfCheetah-v3_1/HalfCheetah-v3/args.yml: 00746dbdc82ad376947f2661bde52555acf365f1c61499636d9281a3d46a0338
        ppo/HalfCheetah-v3_1/HalfCheetah-v3/config.yml: 7d2ae0fa049d5b1eb908d2e1c86e63f27c881c3f11bc286df899c56502ac2a23
        ppo/HalfCheetah-v3_1/HalfCheetah-v3/vecnormalize.pkl: 3cf58648c8d025a8d56142ca9599d95672ae546b3c2b058a2891f36de463652b
    ppo-hopper:
      files:
        ppo/Hopper-v3_1/Hopper-v3.zip: 01de9d810c0e8b885f1e267db3cd9a352d508be63214554a598f4c6b55137e37
        ppo/Hopper-v3_1/Hopper-v3/args.yml: f7754537f7c1cf34bfe5d52a25f4026edae9733f5e520625e2cf44d30fb0c219
        ppo/Hopper-v3_1/Hopper-v3/config.yml: 2390cd858d03d2782fd5449aaa82ae4b7ff2bddee4b18a2f5c7b3c80fb9f8ffb
        ppo/Hopper-v3_1/Hopper-v3/vecnormalize.pkl: c6a5b79a98e2e435e38ec95e03027911cae1680f3b957b29ff563dd7b1b50019
    ppo-lunarlander:
      files:
        ppo/LunarLander-v2_1/LunarLander-v2.zip: 0257394caa19279b6226c9b7b03d2c19726aabafe1af6952e5f1a4d72428afc4
        ppo/LunarLander-v2_1/LunarLander-v2/args.yml: 6f9a7a6286e8d0424a21d109ac0dfc6c95ef760c2f060da9a35b3acd922d01fc
        ppo/LunarLander-v2_1/LunarLander-v2/config.yml: 48f0bb84f4a38e75b6fe96953091b65499ccbe2d4855960e39fbd2babc82ddf2
    ppo-pendulum:
      files:
        ppo/Pendulum-v1_1/Pendulum-v1.zip: 956ea765d421b8a03113f3a681034047eb5a0f4d6aa1f018edb7604b5ac889b4
        ppo/Pendulum-v1_1/Pendulum-v1/args.yml: 0a57aa4e0a8c9475ebe6a7563809895c83695f74506faa8b763184bfe7b2bda7
        ppo/Pendulum-v1_1/Pendulum-v1/config.yml: 82a358e749ef80897dffe03a3a613296d7955a185473c54906494b910f2efdca
    ppo-walker2d:
      files:
        ppo/Walker2d-v3_1/Walker2d-v3.zip: fe779231c562fde585bbe96a56277a08e117e7d5a5afa4bfb289d260fc7299d7
        ppo/Walker2d-v3_1/Walker2d-v3/args.yml: 76305c4795f83eadde63b2371a58bab6d364cee314208b2fabe13cade0f11593
        ppo/Walker2d-v3_1/Walker2d-v3/config.yml: f0d7b3150850def6bb9533abc9b5a26ac3d5138789c482375126ed196606d512
        ppo/Walker2d-v3_1/Walker2d-v3/vecnormalize.pkl: 940b7d5eddbe3d0d20cc86434e4bfbe2e142f607a1e5ee98a2491c7d6d371295
    qrdqn-acrobot:
      files:
        qrdqn/Acrobot-v1_1/Acrobot-v1.zip: d11a807dfcfca3dfe8a243e2caa8318c2601682cc51c719e4c159b6f1b0cb098
        qrdqn/Acrobot-v1_1/Acrobot-v1/args.yml: a3b6c583336b835e38f92a150d852952168a8b27f8574f6303025fa239ba720a
        qrdqn/Acrobot-v1_1/Acrobot-v1/config.yml: 8bb2f27388f1d46652849ac485e5b6bf3d13c9f34e71d4590a9aaf5d192246bf
    qrdqn-cartpole:
      files:
        qrdqn/CartPole-v1_1/CartPole-v1.zip: f303507cba3d47d86581cf805d178ece8e1db36e27494ce09cee298e6213b671
        qrdqn/CartPole-v1_1/CartPole-v1/args.yml: 1f6b71c52251ff50819f0d98415b97d2d5eb65fdf98bcb7f699368e127848967
        qrdqn/CartPole-v1_1/CartPole-v1/config.yml: 6a4b2a915ed87ca98cd202a073888b30adc29f9a0ce1a1efa5578d4874bca92b
    sac-halfcheetah:
      files:
        sac/HalfCheetah-v3_1/HalfCheetah-v3.zip: 63ac27ae0c2ffe0428ded7bf93c6981c2f638352ae9d2770afc55c9ce2fdfba8
        sac/HalfCheetah-v3_1/HalfCheetah-v3/args.yml: cb3789293b5feafd67c0ace628aee91993845e2c0abf34f0bcda15bec5cb7e61
        sac/HalfCheetah-v3_1/HalfCheetah-v3/config.yml: bc09d5caab7d4c93f7b159148ec3c9beaa4dd5925b956b54bfa75da2c22bdacd
    sac-pendulum:
      files:
        sac/Pendulum-v1_1/Pendulum-v1.zip: 7d035ae557bcad444a9fb8b32c2a91a14804204b99166e0c692080a002312638
        sac/Pendulum-v1_1/Pendulum-v1/args.yml: b316eda36bcecc7b54169c91a1290e6bdb7ffa048f3aff06c82b741cff3a83ab
        sac/Pendulum-v1_1/Pendulum-v1/config.yml: 959f0a52580cc956fdbdb63265b9cdb7a0b424bc31c3031b8be37d2fe0afd907
    tqc-hopper:
      files:
        tqc/Hopper-v3_1/Hopper-v3.zip: ad04cf1b354adb8810cd2a98f45f3c5179bd5c6d9fa83a1a7b8c1157094417e3
        tqc/Hopper-v3_1/Hopper-v3/args.yml: df1fe4114b0fa5c430b02fdae6d593d980c2b55d9c86184322638ddc822eb904
        tqc/Hopper-v3_1/Hopper-v3/config.yml: 17cc9841ce39338219b51951089b357d803e98a5846799c0036316bb5a9106b5
    tqc-pendulum:
      files:
        tqc/Pendulum-v1_1/Pendulum-v1.zip: d854fc733d84a1a08ce6852db66b22f6d217bfb9e454cd5efc5d178b9a992953
        tqc/Pendulum-v1_1/Pendulum-v1/args.yml: f4bab423da964767e94dc04fd0ecf31f01686dd9266c6f948b1e4e39100be567
        tqc/Pendulum-v1_1/Pendulum-v1/config.yml: f63bc9d6c224712efa8b469e26b053d59fe0bc1061401a02e1f2db05e77a8baa
    trpo-ant:
      files:
        trpo/Ant-v3_1/Ant-v3.zip: 0eb714441d2cd0898dd30531b2ad4fccd4adfa8f798c037c4e0095d81017178e
        trpo/Ant-v3_1/Ant-v3/args.yml: 7971777aa7c9e8da5e579f9fcd601a53c1f6374f5b839a061f167f8ec2e4b5a2
        trpo/Ant-v3_1/Ant-v3/config.yml: c1f1ad0a5924f51812a1fa0f0226295826575560e9b589c5f10d7abd5b59e153
        trpo/Ant-v3_1/Ant-v3/vecnormalize.pkl: df15edbfd9f626b2d58d1a652200ae00016dba59d0f80c0c0a7cfaa934719531
    trpo-hopper:
      files:
        trpo/Hopper-v3_1/Hopper-v3.zip: 52292e4366187719727d6dccdae5724df2149c10483406a2d6720ea7faf699a0
        trpo/Hopper-v3_1/Hopper-v3/args.yml: a878ed695bb819d4dc9d13dd050fa97412e07c3e72731cc9c04a681927c35766
        trpo/Hopper-v3_1/Hopper-v3/config.yml: c1f1ad0a5924f51812a1fa0f0226295826575560e9b589c5f10d7abd5b59e153
        trpo/Hopper-v3_1/Hopper-v3/vecnormalize.pkl: f95440afd44144879010e2cd27fe4038875637cae43d03ea3540d8228c3304cd
    trpo-lunarlandercontinuous:
      files:
        trpo/LunarLanderContinuous-v2_1/LunarLanderContinuous-v2.zip: 22152fd3929bfd70e60a9f16bbf0ec64dd97bc24fc5a0a68677fa4debffd26ed
        trpo/LunarLanderContinuous-v2_1/LunarLanderContinuous-v2/args.yml: 363d1e3fe1f3d759a9934b9cca97bf71a845fe0891a537eecdecbcbceb6c1c60
        trpo/LunarLanderContinuous-v2_1/LunarLanderContinuous-v2/config.yml: 7033f1fd34934cf50048186d13e3c2d136bcfac349b0938af107c4ca4655b87e
        trpo/LunarLanderContinuous-v2_1/LunarLanderContinuous-v2/vecnormalize.pkl: 5038144d0f3a6d99e9518fcd7b1f799d26a36b79ab58ff87a793a198aa38eb89
    trpo-walker2d:
      files:
        trpo/Walker2d-v3_1/Walker2d-v3.zip: 5f1b0f363c13b561ff9c5820ae7b3758ceb9368a401cfbe34594b97c6a7351e8
        trpo/Walker2d-v3_1/Walker2d-v3/args.yml: 43963f57bea22dcba97820f7acdb31790888ff8d723232fdc3ed79a1a08da2f4
        trpo/Walker2d-v3_1/Walker2d-v3/config.yml: c1f1ad0a5924f51812a1fa0f0226295826575560e9b589c5f10d7abd5b59e153
        trpo/Walker2d-v3_1/Walker2d-v3/vecnormalize.pkl: 1e1eb33ae0764f82e9971f84642e73808a9d970ef96f52fc06bbe5efad3cf478
playground:
  repository: google-deepmind/mujoco_playground
  commit: d5e6b47531328468da1eec33b8b304a00bb0873c
  licence: Apache-2.0
  policies:
    berkeley:
      files: {mujoco_playground/experimental/sim2sim/onnx/bh_policy.onnx: ab83d4a2853c581a0d761e45e61b586f529f9bc1504d190037369f47e4e69892}
    g1:
      files: {mujoco_playground/experimental/sim2sim/onnx/g1_policy.onnx: db2eb258494c1297c43d2b9ffa94cdbde97654c2a44cbab0b40fd4b990752a5b}
    go1:
      files: {mujoco_playground/experimental/sim2sim/onnx/go1_policy.onnx: 386cde6a1eac679e2f2a313ade2b395d9f26905b151ee3b019c2c4163d49b6f2}
unitree:
  repository: unitreerobotics/unitree_rl_gym
  commit: 276801e46c5d433564f24658bac64f254b7d2d4b
  licence: BSD-3-Clause
  policies:
    h1:
      files: {deploy/pre_train/h1/motion.pt: 44a0fbceb81f3877833ae9a398d039bea1759cb0d3c8188181013885f70589eb}
