<?xml version="1.0"?>
<!-- A small SCARA arm made of primitive shapes: three turning joints and a sliding one. -->
<robot name="scara">
  <material name="steel"><color rgba="0.55 0.58 0.62 1"/></material>
  <material name="blue"><color rgba="0.15 0.4 0.75 1"/></material>

  <link name="column">
    <visual>
      <origin xyz="0 0 0.4"/>
      <geometry><cylinder radius="0.07" length="0.8"/></geometry>
      <material name="steel"/>
    </visual>
  </link>

  <joint name="shoulder" type="revolute">
    <parent link="column"/>
    <child link="upper_arm"/>
    <origin xyz="0 0 0.83"/>
    <axis xyz="0 0 1"/>
    <limit lower="-2.4" upper="2.4" effort="60" velocity="6"/>
    <dynamics damping="0.4"/>
  </joint>
  <link name="upper_arm">
    <inertial>
      <origin xyz="0.2 0 0"/>
      <mass value="4"/>
      <inertia ixx="0.0045" iyy="0.0845" izz="0.0867" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0.2 0 0"/>
      <geometry><box size="0.5 0.1 0.06"/></geometry>
      <material name="blue"/>
    </visual>
  </link>

  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/>
    <child link="forearm"/>
    <origin xyz="0.4 0 0.055"/>
    <axis xyz="0 0 1"/>
    <limit lower="-0.6" upper="2.6" effort="30" velocity="6"/>
    <dynamics damping="0.2"/>
  </joint>
  <link name="forearm">
    <inertial>
      <origin xyz="0.15 0 0"/>
      <mass value="2.4"/>
      <inertia ixx="0.0018" iyy="0.0294" izz="0.0302" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0.15 0 0"/>
      <geometry><box size="0.38 0.08 0.05"/></geometry>
      <material name="blue"/>
    </visual>
  </link>

  <joint name="lift" type="prismatic">
    <parent link="forearm"/>
    <child link="quill"/>
    <origin xyz="0.3 0 0"/>
    <axis xyz="0 0 -1"/>
    <limit lower="-0.35" upper="0.35" effort="150" velocity="1.5"/>
    <dynamics damping="2"/>
  </joint>
  <link name="quill">
    <inertial>
      <mass value="1"/>
      <inertia ixx="0.0534" iyy="0.0534" izz="0.0001" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><cylinder radius="0.015" length="0.8"/></geometry>
      <material name="steel"/>
    </visual>
  </link>

  <joint name="wrist" type="continuous">
    <parent link="quill"/>
    <child link="tool"/>
    <origin xyz="0 0 -0.415"/>
    <axis xyz="0 0 1"/>
    <limit effort="5" velocity="12"/>
    <dynamics damping="0.02"/>
  </joint>
  <link name="tool">
    <inertial>
      <mass value="0.6"/>
      <inertia ixx="0.00017" iyy="0.00133" izz="0.00141" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <geometry><box size="0.16 0.05 0.03"/></geometry>
      <material name="blue"/>
    </visual>
  </link>
</robot>
