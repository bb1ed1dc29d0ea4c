<mujoco>
  <option timestep="0.02"/>
  <worldbody>
    <body>
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.2 0.1 0.05" contype="0"/>
      <body>
        <joint type="hinge" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 1" size="0.03" contype="0"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="rail" gear="50" ctrlrange="-1 2"/>
  </actuator>
</mujoco>
