"""A differential equation in Diffrax, and rigid bodies in MuJoCo MJX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

ARM_AND_BALL = """
<mujoco>
  <option timestep="0.005" iterations="4" ls_iterations="4"/>
  <worldbody>
    <geom type="plane" size="2 2 0.1"/>
    <body pos="0 0 1">
      <joint name="shoulder" type="hinge" axis="0 1 0" damping="0.1"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <body pos="0.3 0 0">
        <joint type="hinge" axis="0 1 0" range="-60 60"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      </body>
    </body>
    <body pos="1 0 0.095"><freejoint/><geom type="sphere" size="0.1"/></body>
  </worldbody>
  <actuator><motor joint="shoulder"/></actuator>
</mujoco>
"""


def diffrax_gradient() -> object:
    import diffrax

    def predators_and_prey(_: Any, y: jax.Array, rates: jax.Array) -> jax.Array:
        return jnp.stack([rates[0] * y[0] - rates[1] * y[0] * y[1], rates[2] * y[0] * y[1] - rates[3] * y[1]])

    def loss(rates: jax.Array) -> tuple[jax.Array, jax.Array]:
        path = diffrax.diffeqsolve(
            diffrax.ODETerm(predators_and_prey),
            diffrax.Tsit5(),
            t0=0,
            t1=3,
            dt0=0.1,
            y0=jnp.array([1.0, 0.5]),
            args=rates,
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 3, 7)),
            stepsize_controller=diffrax.PIDController(rtol=1e-5, atol=1e-6),
            max_steps=128,
        ).ys
        return jnp.sum(path**2), path

    return jax.jit(jax.value_and_grad(loss, has_aux=True))(np.array([1.5, 1.0, 1.0, 2.0], np.float32))


def mjx_step() -> object:
    import mujoco
    from mujoco import mjx

    host_model = mujoco.MjModel.from_xml_string(ARM_AND_BALL)
    device = jnp.zeros(()).device
    model, data = (make(host_model, device=device, impl="jax") for make in (mjx.put_model, mjx.make_data))

    def step(velocity: jax.Array, control: jax.Array) -> tuple[jax.Array, jax.Array]:
        after = mjx.step(model, data.replace(qvel=velocity, ctrl=control))
        return after.qpos, after.qvel

    rng = np.random.default_rng(0)
    velocities, controls = (rng.standard_normal((4, size), np.float32) for size in (host_model.nv, host_model.nu))
    return jax.jit(jax.vmap(step))(velocities, controls)


PROGRAMS = (diffrax_gradient, mjx_step)
