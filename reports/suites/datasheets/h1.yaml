# The uniform noise in the training settings of unitree_rl_gym, scaled as the controller's readings are.
name: datasheet
sensors:
  gyro: {features: "0:3", tolerance: 0.05}
  gravity: {features: "3:6", tolerance: 0.05}
  joint_angles: {features: "9:19", tolerance: 0.01}
  joint_rates: {features: "19:29", tolerance: 0.075}
