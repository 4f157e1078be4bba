format: 1
name: twin_six
description: >-
  Two arms of six joints and one gripper value each, on a table. This is Rollbook's own design: it has the action
  dimensions of XPolicyLab's arx_x5, 2 x (6 + 1), and is not that robot. Lengths are in metres and angles in radians.
  x is ahead, y to the left, and z up from the table. The bases are at y = 0.25 (left) and y = -0.25 (right), and each
  arm reaches about 0.7. A tip lies between the fingers, which point along its x axis. A gripper is closed at 0 and
  open at 1.
model: twin_six.xml
frequency: 30
arms:
  left:
    joints: [left_1, left_2, left_3, left_4, left_5, left_6]
    tip: left_tip
    home: [0, -0.3, 0.3, 0.8, 0, 0]
    gripper: {limits: [[0, 1]], home: [1]}
  right:
    joints: [right_1, right_2, right_3, right_4, right_5, right_6]
    tip: right_tip
    home: [0, -0.3, 0.3, 0.8, 0, 0]
    gripper: {limits: [[0, 1]], home: [1]}
cameras:
  cam_head:
    shape: [480, 640]
    intrinsic_matrix: [[400, 0, 319.5], [0, 400, 239.5], [0, 0, 1]]
    extrinsics_matrix:
      - [0, -0.8, 0.6, 0]
      - [-1, 0, 0, 0]
      - [0, -0.6, -0.8, 0.7]
      - [0, 0, 0, 1]
shield: {max_joint_step: 0.05, max_move: 0.02, max_turn: 0.1}
