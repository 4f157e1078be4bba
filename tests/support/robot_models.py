"""Small robots whose kinematics can be worked out by hand."""

import math

import yaml

from rollbook.engine.portable.kinematics import Kinematics
from rollbook.schemas.embodiment import load_embodiment

UPPER, LOWER, HEIGHT = 0.3, 0.2, 0.1

# With what real files have: meshes that are not there, inertias that are missing or impossible, and others' elements.
URDF = """<?xml version="1.0"?>
<robot name="planar">
  <link name="base"><visual><geometry><mesh filename="package://planar/base.dae"/></geometry></visual></link>
  <link name="upper">
    <inertial><mass value="0"/><inertia ixx="1" iyy="1" izz="9" ixy="5" ixz="0" iyz="0"/></inertial>
    <collision><geometry><mesh filename="absent.stl"/></geometry></collision>
  </link>
  <link name="lower"/>
  <link name="tool"/>
  <joint name="shoulder" type="revolute">
    <parent link="base"/><child link="upper"/><origin xyz="0 0 0.1"/><axis xyz="0 0 1"/>
    <limit lower="-2" upper="2" effort="0" velocity="1"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper"/><child link="lower"/><origin xyz="0.3 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-2.5" upper="2.5"/>
  </joint>
  <joint name="flange" type="fixed"><parent link="lower"/><child link="tool"/><origin xyz="0.2 0 0"/></joint>
  <transmission name="drive"><joint name="elbow"/></transmission>
  <gazebo><sensor:camera name="undeclared prefix"/></gazebo>
</robot>
"""

BODIES = """<body name="upper" pos="0 0 0.1">
  <joint name="shoulder" range="-90 90"/><geom type="mesh" mesh="shell"/>
  <body name="lower" pos="0.3 0 0"><joint name="elbow" range="-135 135"/><site name="tool" pos="0.2 0 0"/></body>
</body>"""

MJCF = f"""<mujoco>
  <compiler fusestatic="true"/>
  <asset><mesh name="shell" file="absent.stl"/></asset>
  <worldbody>{BODIES}</worldbody>
  <actuator><position joint="elbow"/></actuator>
</mujoco>
"""

ARM = {"joints": ["shoulder", "elbow"], "tip": "tool", "home": [0, 0.5], "gripper": {"limits": [[0, 1]], "home": [0]}}


def planar_pose(shoulder, elbow):
    x = UPPER * math.cos(shoulder) + LOWER * math.cos(shoulder + elbow)
    y = UPPER * math.sin(shoulder) + LOWER * math.sin(shoulder + elbow)
    return [x, y, HEIGHT, math.cos((shoulder + elbow) / 2), 0, 0, math.sin((shoulder + elbow) / 2)]


def write_profile(folder, text=URDF, **keys):
    (folder / "model.xml").write_bytes(text if isinstance(text, bytes) else text.encode())
    profile = {"name": "planar", "model": "model.xml", "arms": {"arm": ARM}} | keys
    (folder / "embodiment.yaml").write_text(yaml.safe_dump(profile, sort_keys=False, default_flow_style=None))
    return folder / "embodiment.yaml"


def kinematics_of(folder, text=URDF, **arm):
    write_profile(folder, text, arms={"arm": ARM | arm})
    return Kinematics(**load_embodiment(".", folder).kinematics_options())
