# The ranges in the training settings of mujoco_playground.
name: whole
together:
  - sensors:
      velocity: {features: "0:3", tolerance: 0.1, names: [x, y, z]}
      gyro: {features: "3:6", tolerance: 0.2, names: [x, y, z]}
      gravity: {features: "6:9", tolerance: 0.05, names: [x, y, z]}
      joint_angles:
        features: "12:41"
        tolerance: 0.03
        names: &joints [
          left_hip_pitch, left_hip_roll, left_hip_yaw, left_knee, left_ankle_pitch, left_ankle_roll,
          right_hip_pitch, right_hip_roll, right_hip_yaw, right_knee, right_ankle_pitch, right_ankle_roll,
          waist_yaw, waist_roll, waist_pitch, left_shoulder_pitch, left_shoulder_roll, left_shoulder_yaw,
          left_elbow, left_wrist_roll, left_wrist_pitch, left_wrist_yaw, right_shoulder_pitch, right_shoulder_roll,
          right_shoulder_yaw, right_elbow, right_wrist_roll, right_wrist_pitch, right_wrist_yaw
        ]
      joint_rates: {features: "41:70", tolerance: 1.5, names: *joints}
  - channel: physics
    parameters:
      floor: {friction: floor, range: [0.4, 1]}
      links: {mass: all, scale: [0.9, 1.1], each: true}
      payload: {mass: torso_link, add: [-1, 1]}
      joint_friction: {joint_friction: all, scale: [0.5, 2], each: true}
      armature: {armature: all, scale: [1, 1.05], each: true}
      zeros: {zero: all, add: [-0.05, 0.05], each: true}
  - {channel: push, velocity: 2, every: 5s}
