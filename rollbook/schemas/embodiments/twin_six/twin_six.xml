<!-- Rollbook's own design, and no real robot. x is ahead, y to the left, and z up from the table. -->
<mujoco model="twin_six">
  <compiler angle="radian"/>
  <option timestep="0.0016666666666666668" integrator="implicitfast"/>
  <default>
    <joint armature="0.05"/>
    <geom type="capsule" density="800"/>
    <site size="0.004"/>
    <!-- An arm collides with the other one and with its surroundings, but not with itself. -->
    <default class="left"><geom contype="2" conaffinity="5" rgba="0.75 0.78 0.82 1"/></default>
    <default class="right"><geom contype="4" conaffinity="3" rgba="0.55 0.62 0.75 1"/></default>
  </default>
  <worldbody>
    <camera name="cam_head" pos="0 0 0.7" xyaxes="0 -1 0 0.8 0 0.6" resolution="640 480" fovy="61.92751306414704"/>
    <body name="left_base" pos="0 0.25 0" childclass="left">
      <geom type="cylinder" size="0.05 0.03" pos="0 0 0.03"/>
      <body name="left_turret" pos="0 0 0.06" gravcomp="1">
        <joint name="left_1" axis="0 0 1" range="-2.6 2.6"/>
        <geom type="cylinder" size="0.035 0.02" pos="0 0 0.025"/>
        <body name="left_upper_arm" pos="0 0 0.04" gravcomp="1">
          <joint name="left_2" axis="0 1 0" range="-1.3 1.5"/>
          <geom size="0.025" fromto="0 0 0 0 0 0.28"/>
          <body name="left_forearm" pos="0 0 0.28" gravcomp="1">
            <joint name="left_3" axis="0 1 0" range="-1.45 1.2"/>
            <geom size="0.022" fromto="0 0 0 0.26 0 0"/>
            <body name="left_wrist" pos="0.26 0 0" gravcomp="1">
              <joint name="left_4" axis="0 1 0" range="-1.8 1.8"/>
              <geom size="0.02" fromto="0 0 0 0.05 0 0"/>
              <body name="left_knuckle" pos="0.05 0 0" gravcomp="1">
                <joint name="left_5" axis="0 0 1" range="-1.5 1.5"/>
                <geom size="0.018" fromto="0 0 0 0.04 0 0"/>
                <body name="left_hand" pos="0.04 0 0" gravcomp="1">
                  <joint name="left_6" axis="1 0 0" range="-3 3"/>
                  <geom type="box" size="0.012 0.048 0.014" pos="0.025 0 0"/>
                  <site name="left_tip" pos="0.09 0 0"/>
                  <body name="left_finger" pos="0.068 0.004 0" gravcomp="1">
                    <joint name="left_finger" type="slide" axis="0 1 0" range="0 0.04"/>
                    <geom type="box" size="0.03 0.004 0.008"/>
                  </body>
                  <body name="left_thumb" pos="0.068 -0.004 0" gravcomp="1">
                    <joint name="left_thumb" type="slide" axis="0 -1 0" range="0 0.04"/>
                    <geom type="box" size="0.03 0.004 0.008"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
    <body name="right_base" pos="0 -0.25 0" childclass="right">
      <geom type="cylinder" size="0.05 0.03" pos="0 0 0.03"/>
      <body name="right_turret" pos="0 0 0.06" gravcomp="1">
        <joint name="right_1" axis="0 0 1" range="-2.6 2.6"/>
        <geom type="cylinder" size="0.035 0.02" pos="0 0 0.025"/>
        <body name="right_upper_arm" pos="0 0 0.04" gravcomp="1">
          <joint name="right_2" axis="0 1 0" range="-1.3 1.5"/>
          <geom size="0.025" fromto="0 0 0 0 0 0.28"/>
          <body name="right_forearm" pos="0 0 0.28" gravcomp="1">
            <joint name="right_3" axis="0 1 0" range="-1.45 1.2"/>
            <geom size="0.022" fromto="0 0 0 0.26 0 0"/>
            <body name="right_wrist" pos="0.26 0 0" gravcomp="1">
              <joint name="right_4" axis="0 1 0" range="-1.8 1.8"/>
              <geom size="0.02" fromto="0 0 0 0.05 0 0"/>
              <body name="right_knuckle" pos="0.05 0 0" gravcomp="1">
                <joint name="right_5" axis="0 0 1" range="-1.5 1.5"/>
                <geom size="0.018" fromto="0 0 0 0.04 0 0"/>
                <body name="right_hand" pos="0.04 0 0" gravcomp="1">
                  <joint name="right_6" axis="1 0 0" range="-3 3"/>
                  <geom type="box" size="0.012 0.048 0.014" pos="0.025 0 0"/>
                  <site name="right_tip" pos="0.09 0 0"/>
                  <body name="right_finger" pos="0.068 0.004 0" gravcomp="1">
                    <joint name="right_finger" type="slide" axis="0 1 0" range="0 0.04"/>
                    <geom type="box" size="0.03 0.004 0.008"/>
                  </body>
                  <body name="right_thumb" pos="0.068 -0.004 0" gravcomp="1">
                    <joint name="right_thumb" type="slide" axis="0 -1 0" range="0 0.04"/>
                    <geom type="box" size="0.03 0.004 0.008"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <equality>
    <joint joint1="left_thumb" joint2="left_finger" solref="0.004 1"/>
    <joint joint1="right_thumb" joint2="right_finger" solref="0.004 1"/>
  </equality>
  <actuator>
    <position name="left_1" joint="left_1" kp="30000" kv="200"/>
    <position name="left_2" joint="left_2" kp="30000" kv="200"/>
    <position name="left_3" joint="left_3" kp="15000" kv="100"/>
    <position name="left_4" joint="left_4" kp="6000" kv="40"/>
    <position name="left_5" joint="left_5" kp="6000" kv="40"/>
    <position name="left_6" joint="left_6" kp="6000" kv="40"/>
    <position name="left_gripper" joint="left_finger" gear="25" ctrlrange="0 1" kp="10" kv="0.15"/>
    <position name="right_1" joint="right_1" kp="30000" kv="200"/>
    <position name="right_2" joint="right_2" kp="30000" kv="200"/>
    <position name="right_3" joint="right_3" kp="15000" kv="100"/>
    <position name="right_4" joint="right_4" kp="6000" kv="40"/>
    <position name="right_5" joint="right_5" kp="6000" kv="40"/>
    <position name="right_6" joint="right_6" kp="6000" kv="40"/>
    <position name="right_gripper" joint="right_finger" gear="25" ctrlrange="0 1" kp="10" kv="0.15"/>
  </actuator>
</mujoco>
