# `published` is the clean return, then that under the strongest attack. Both are from the README at that commit.
atla:
  repository: huanzhang12/ATLA_robust_RL
  commit: dfdf8f56a025da95e0a3d652e5e7010b30904a29
  licence: none stated
  policies:
    ppo-hopper:
      method: PPO
      eps: 0.075
      path: src/models/atla_release/PPO/model-ppo-hopper.model
      sha256: a7e0bd29a101af2a7ccdcff4221c0a1a715ddb792ed34b82aaa3f37f460c93c9
      published: [3167.3, 636.4]
    ppo-walker2d:
      method: PPO
      eps: 0.05
      path: src/models/atla_release/PPO/model-ppo-walker.model
      sha256: 1cc5c3613b4c990bec3395a75eb6df832c8ae0b974fa46b9becb112c078aafaf
      published: [4471.7, 1085.5]
    ppo-halfcheetah:
      method: PPO
      eps: 0.15
      path: src/models/atla_release/PPO/model-ppo-halfcheetah.model
      sha256: c6a4d04161c1ae2bdd3f0b2c6570315e654687ef3b6c1452bd2184928f7239a2
      published: [7116.7, -660.5]
    ppo-ant:
      method: PPO
      eps: 0.15
      path: src/models/atla_release/PPO/model-ppo-ant.model
      sha256: 5c7f1940731e7a6610ca0fe731f63ae82a0385cba54bbebd824b461d29946da4
      published: [5687.0, -871.7]
    sappo-hopper:
      method: SA-PPO
      eps: 0.075
      path: src/models/atla_release/SAPPO/model-sappo-convex-hopper.model
      sha256: 743bf7e2d2be6306b624a87ebd2c9326a182dfdc2f1e494e3868314fed5de1a9
      published: [3704.5, 1076.3]
    sappo-walker2d:
      method: SA-PPO
      eps: 0.05
      path: src/models/atla_release/SAPPO/model-sappo-convex-walker.model
      sha256: 260d7e22ff4e86022037fcdd37e5f2ab39efcd92ef892eb727bb320e59bdc57a
      published: [4486.6, 2907.7]
    sappo-halfcheetah:
      method: SA-PPO
      eps: 0.15
      path: src/models/atla_release/SAPPO/model-sappo-convex-halfcheetah.model
      sha256: c61e43ff0de7f4910161d57e3ce07554379fc2c297842e74408e4d238a13a367
      published: [3631.5, 3027.9]
    sappo-ant:
      method: SA-PPO
      eps: 0.15
      path: src/models/atla_release/SAPPO/model-sappo-convex-ant.model
      sha256: ebd3efff2a7e2f500ff1bf87631bee1f56706a83a42879bce46665b7c77fbef1
      published: [4292.1, 2511.0]
    lstm-hopper:
      method: PPO with an LSTM
      eps: 0.075
      path: src/models/atla_release/LSTM-PPO/model-lstm-ppo-hopper.model
      sha256: 0cad0519b46c05f5819cc0646ef1061b38b217e62c7707ec2dac7cf3ef0583b7
    lstm-walker2d:
      method: PPO with an LSTM
      eps: 0.05
      path: src/models/atla_release/LSTM-PPO/model-lstm-ppo-walker.model
      sha256: bdb49d9b81e25b7590b25580fe1f66496f3f0d19b90b58aec584cc0238a52bb8
    lstm-halfcheetah:
      method: PPO with an LSTM
      eps: 0.15
      path: src/models/atla_release/LSTM-PPO/model-lstm-ppo-halfcheetah.model
      sha256: 5218ab91548796957110d4adc951a3fe4baa49a565d26071b99dc054600cc47f
    lstm-ant:
      method: PPO with an LSTM
      eps: 0.15
      path: src/models/atla_release/LSTM-PPO/model-lstm-ppo-ant.model
      sha256: 7aab9727b265434a5de7f70ff81de942c9f7ce93e20e51f2a85f4236b1110dad
    atla-hopper:
      method: ATLA
      eps: 0.075
      path: src/models/atla_release/ATLA-PPO/model-atla-ppo-hopper.model
      sha256: 668fcd9260dc3cbaa7ef574dbcd583a790ba8092b47c03da7932dd27214b30aa
    atla-walker2d:
      method: ATLA
      eps: 0.05
      path: src/models/atla_release/ATLA-PPO/model-atla-ppo-walker.model
      sha256: e71521c11074a2f615fdbb6a5273f742769740a05db8345b658ec1b9eb0b6496
    atla-halfcheetah:
      method: ATLA
      eps: 0.15
      path: src/models/atla_release/ATLA-PPO/model-atla-ppo-halfcheetah.model
      sha256: 4205e085844f09c1d9ed4a114891982ae119f995a53a7a02b6630104fa15d2b8
    atla-ant:
      method: ATLA
      eps: 0.15
      path: src/models/atla_release/ATLA-PPO/model-atla-ppo-ant.model
      sha256: 64750700aea356e75bb40a84421104d97b3bf7311556e676f9e85db190030231
    atla-lstm-hopper:
      method: ATLA with an LSTM
      eps: 0.075
      path: src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-hopper.model
      sha256: b70fc5539d54a6c206b36419406eaa14bc2cbd8125de8d31535eb555e2b76924
    atla-lstm-walker2d:
      method: ATLA with an LSTM
      eps: 0.05
      path: src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-walker.model
      sha256: c1ffbd3f0545ac6ee09d3273be5c2884757c714a60a31e9152b6e6389a2da386
    atla-lstm-halfcheetah:
      method: ATLA with an LSTM
      eps: 0.15
      path: src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-halfcheetah.model
      sha256: 22904f1e26d4c30fa87ffa99c71cc7568234b8da1e6589e1597de86f9421044d
    atla-lstm-ant:
      method: ATLA with an LSTM
      eps: 0.15
      path: src/models/atla_release/ATLA-LSTM-PPO/model-lstm-atla-ppo-ant.model
      sha256: 07d0504b5e724dbd3991262b549448cb5737ba766a3bd2347d1b0efec40cc6a9
    atla-lstm-sa-hopper:
      method: ATLA with an LSTM and SA
      eps: 0.075
      path: src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-hopper.model
      sha256: b649a412a6ba0c3bdeb4e517f3b0c90d1c9e7e8f44e4b4a94ddfde09f952bd46
      published: [3291.2, 1771.9]
    atla-lstm-sa-walker2d:
      method: ATLA with an LSTM and SA
      eps: 0.05
      path: src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-walker.model
      sha256: 87e6d375e2fde402787f60d8fbccdbf0a2e5c70154bc904981b922d3c7028845
      published: [3841.7, 3662.9]
    atla-lstm-sa-halfcheetah:
      method: ATLA with an LSTM and SA
      eps: 0.15
      path: src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-halfcheetah.model
      sha256: da93f536ca2442efe3a72f532db96e42db6368ec3d5dc515e8c4fe5c4e702dcc
      published: [6156.5, 5058.2]
    atla-lstm-sa-ant:
      method: ATLA with an LSTM and SA
      eps: 0.15
      path: src/models/atla_release/ATLA-LSTM-SAPPO/model-atla-lstm-sappo-ant.model
      sha256: 9620afb7be770452b89f719685ead14409a3ccc954ca2d81e020b058f01844f8
      published: [5358.7, 3764.5]
paad:
  repository: umd-huang-lab/paad_adv_rl
  commit: ef04e7912abc0937531ba95920a1b78688cd023e
  licence: none stated
  policies:
    pa-atla-hopper:
      method: PA-ATLA
      eps: 0.075
      path: code_mujoco/trainer_atla/pa_atla_hopper.model
      sha256: 9b3998574eadc5899e606d3cde50d26caa7f9db879dae6ac721feeab94c66209
      published: [3594, 2293]
    pa-atla-walker2d:
      method: PA-ATLA
      eps: 0.05
      path: code_mujoco/trainer_atla/pa_atla_walker.model
      sha256: 4fbd01611cb18b03c9589de2f6bce790edf64dfca9d3cb5ef127722f42f8bd7a
    pa-atla-halfcheetah:
      method: PA-ATLA
      eps: 0.15
      path: code_mujoco/trainer_atla/pa_atla_halfcheetah.model
      sha256: 88e9e2224cfe808fbe58ec84b9e99df1b8f87157b23e9a9066a88f8dbda3f641
      published: [6185, 4472]
    pa-atla-ant:
      method: PA-ATLA
      eps: 0.15
      path: code_mujoco/trainer_atla/pa_atla_ant.model
      sha256: ee37f92c66ab5fdf34f64ac6f650ccb6985125f98666f28054782b181cb7bffc
      published: [5329, 3518]
wocar:
  repository: umd-huang-lab/WocaR-RL
  commit: 2856174b2c649ee377a63f1b15808cab74c6c699
  licence: MIT
  policies:
    wocar-hopper:
      method: WocaR
      eps: 0.075
      path: WocaR-PPO/src/release_models/WocaR-PPO/wocar_hopper.model
      sha256: f8ec002f306dd87c504a248e54ed1861b610cf709d46b256798a3ff4dcb03c02
      published: [3624, 2642]
    wocar-walker2d:
      method: WocaR
      eps: 0.05
      path: WocaR-PPO/src/release_models/WocaR-PPO/wocar_walker.model
      sha256: 5083369bb0d57e77f586e0bf6b72823a7ba248e2301bcf0fbfca0b30b7103c69
      published: [4132, 2932]
    wocar-halfcheetah:
      method: WocaR
      eps: 0.15
      path: WocaR-PPO/src/release_models/WocaR-PPO/wocar_halfcheetah.model
      sha256: 71ea93bbd041a5b710242c2e86df6935e2db626eab9e36562b3a769ca2a3a67d
      published: [6336, 4432]
    wocar-ant:
      method: WocaR
      eps: 0.15
      path: WocaR-PPO/src/release_models/WocaR-PPO/wocar_ant.model
      sha256: 4498c9d83d29c4e5e275a3ed3ab58692c6793dd36abdc0d12c27c67fe6bcf2db
      published: [5465, 3342]
radial:
  repository: tuomaso/radial_rl_v2
  commit: 6490ef9f71fd22a859a864e3d42a8b597c7e5908
  licence: none stated
  policies:
    radial-hopper:
      method: RADIAL
      eps: 0.075
      path: MuJoCo/radial_ppo_pretrained_model/hopper.model
      sha256: 757b854320f18dd2ad2903250fcd74bc66543d44ba883306e1b2e19293db5fb3
    radial-walker2d:
      method: RADIAL
      eps: 0.05
      path: MuJoCo/radial_ppo_pretrained_model/walker.model
      sha256: 4fb531a6dd4b46fa695a896cd20f49612947093ad1e76e990eeda7a8db88fc0e
    radial-halfcheetah:
      method: RADIAL
      eps: 0.15
      path: MuJoCo/radial_ppo_pretrained_model/half_cheetah.model
      sha256: 9d3065df185e2a7dcbe4efc8bd0f666642e67c8a8f158a84211886704c680376
car:
  repository: RyanHaoranLi/CAR-RL
  commit: 0df6822bc5a0d205cc4a587bfeb8278471afa3e1
  licence: none stated
  policies:
    car-pgd-hopper:
      method: CAR-PPO with PGD
      eps: 0.075
      path: src/models/car_ppo_pgd_hopper.model
      sha256: 05166c62ebb97e82e3feab73b2737318a82a31e4466376aabbca196cb1f05b1a
    car-pgd-walker2d:
      method: CAR-PPO with PGD
      eps: 0.05
      path: src/models/car_ppo_pgd_walker.model
      sha256: 0b211637f12cb75d00a1b55b664fa074a272e5899699e61d3753925cfab676cc
    car-pgd-halfcheetah:
      method: CAR-PPO with PGD
      eps: 0.15
      path: src/models/car_ppo_pgd_halfcheetah.model
      sha256: 8c8f8b98f11cee42007a001ad6ae5a2fa57ac8c351c8516bd23ff043447f4b9c
    car-pgd-ant:
      method: CAR-PPO with PGD
      eps: 0.15
      path: src/models/car_ppo_pgd_ant.model
      sha256: 27ae17a8746c76120e0b189bca5e8cba3c0ad7e1a52050276f6563780dbfb48d
    car-sgld-hopper:
      method: CAR-PPO with SGLD
      eps: 0.075
      path: src/models/car_ppo_sgld_hopper.model
      sha256: 92f624c37d94574299f37ee97468f09f97a6ee4650c779c834c5d0e4390c523c
    car-sgld-walker2d:
      method: CAR-PPO with SGLD
      eps: 0.05
      path: src/models/car_ppo_sgld_walker.model
      sha256: c2a209bab8d5bd2f4bb2c1f15f22473b19f497aee5844d6791d12779c5a06f2e
    car-sgld-halfcheetah:
      method: CAR-PPO with SGLD
      eps: 0.15
      path: src/models/car_ppo_sgld_halfcheetah.model
      sha256: 276d736b1c6132330a22f75768c6ffecb798e06cd010840798a86fd880640a0f
    car-sgld-ant:
      method: CAR-PPO with SGLD
      eps: 0.15
      path: src/models/car_ppo_sgld_ant.model
      sha256: ed08874ab5ac4667e767feb0882a1e61a5a152f21e559abdf6c16309a93df981
