"""The step rules that come with the package, and the methods that the studies know by name.

Each rule is written for a single weight and its partner, the same factor in the other row, and
serves users and items alike. DSSA, IDBD and SMD are reconstructions from Paper B's description
and the rules of Sutton and of Schraudolph. They store a parameter's rate as a gain on the
epoch's rate, which keeps their tiny changes above float32 rounding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from recsys_jax.mf.methods import Method, Rule, Step, auto

DSSA_CHANGE = 0.0005
IDBD_THETA = 0.002
SMD_THETA = 0.005
SMD_DECAY = 0.9

DAMPING_FULL_AT_RATE = 0.07
DAMPING_CARRIED = 0.2


def _sgd_update(gradient: jax.Array, state: tuple, step: Step) -> tuple[jax.Array, tuple]:
    return step.rate * -gradient, state


class DssaState(NamedTuple):
    gain: Any = 1.0
    previous: Any = 0.0


def _dssa_update(gradient: jax.Array, state: DssaState, step: Step) -> tuple[jax.Array, DssaState]:
    descent = -gradient
    gain = state.gain * (1 + DSSA_CHANGE * jnp.sign(descent) * jnp.sign(state.previous))
    return step.rate * gain * descent, DssaState(gain, descent)


class IdbdState(NamedTuple):
    log_gain: Any = 0.0
    trace: Any = 0.0


def _idbd_update(gradient: jax.Array, state: IdbdState, step: Step) -> tuple[jax.Array, IdbdState]:
    descent = -gradient
    log_gain = state.log_gain + IDBD_THETA * descent * state.trace
    rate = step.rate * jnp.exp(log_gain)
    kept = jnp.maximum(0, 1 - rate * (step.partner**2 + step.penalty))
    return rate * descent, IdbdState(log_gain, state.trace * kept + rate * descent)


class SmdState(NamedTuple):
    gain: Any = 1.0
    trace: Any = 0.0


def _smd_term(own: Any, partner: Any) -> jax.Array:
    return partner.weight * own.state.trace + own.weight * partner.state.trace


def hessian_times_trace(state: SmdState, step: Step) -> jax.Array:
    """This parameter's entry of H v, for the Hessian of one rating's loss."""
    across = step.total * step.partner - step.error * step.partner_state.trace
    return across + step.penalty * state.trace


def _smd_update(gradient: jax.Array, state: SmdState, step: Step) -> tuple[jax.Array, SmdState]:
    descent = -gradient
    gain = state.gain * jnp.maximum(0.5, 1 + SMD_THETA * descent * state.trace)
    rate, curved = step.rate * gain, hessian_times_trace(state, step)
    trace = SMD_DECAY * state.trace + rate * (descent - SMD_DECAY * curved)
    return rate * descent, SmdState(gain, trace)


class DampedState(NamedTuple):
    curvature: Any = 0.0  # The squares of the partners met lately, summed.


def _damped_update(
    gradient: jax.Array, state: DampedState, step: Step
) -> tuple[jax.Array, DampedState]:
    """SGD whose rate falls as a parameter gathers evidence, as in recursive least squares.

    A row with a thousand ratings gains only noise from a large rate, while a row with five needs
    it. That damping fades at small rates, where it would only slow the busy rows. The partner's
    squared length keeps any one step from overshooting its rating.
    """
    curvature = state.curvature + step.partner**2
    strength = jnp.minimum(1, (step.rate / DAMPING_FULL_AT_RATE) ** 2)
    damping = strength * curvature + step.total + step.penalty
    return step.rate / (1 + step.rate * damping) * -gradient, DampedState(curvature)


SGD = Rule(lambda weight: (), _sgd_update, "sgd")
DSSA = Rule(lambda weight: DssaState(), _dssa_update, "dssa")
IDBD = Rule(lambda weight: IdbdState(), _idbd_update, "idbd")
SMD = Rule(lambda weight: SmdState(), _smd_update, "smd", _smd_term)
DAMPED = Rule(
    lambda weight: DampedState(),
    _damped_update,
    "damped",
    term=lambda own, partner: partner.weight**2,
    end_epoch=lambda state: DampedState(DAMPING_CARRIED * state.curvature),
)
BUILT_IN = (SGD, DSSA, IDBD, SMD, DAMPED)

BY_NAME = {
    # These two differ only in their lanes' beta.
    "fixed": Method(SGD),
    "lre": Method(SGD),
    "dssa": Method(DSSA),
    "idbd": Method(IDBD),
    "smd": Method(SMD),
    "auto": Method(DAMPED, auto),
}


def as_method(given: str | Rule | Method) -> Method:
    if isinstance(given, str):
        return BY_NAME[given]
    return Method(given) if isinstance(given, Rule) else given


def numbers_kept(given: str | Rule | Method) -> int:
    """For each weight, itself included."""
    return 1 + len(jax.tree.leaves(jax.eval_shape(as_method(given).rule.init, 0.0)))
