import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from mf.reference import ENGINES, LAMBDA, small_folds

from recsys_jax import mf
from recsys_jax.mf import model, rules
from recsys_jax.mf.methods import Step
from recsys_jax.mf.model import WeightState

TRIPLES = small_folds().training(0)


def loss(rows, centred):
    p, q = rows
    return ((centred - p @ q) ** 2 + LAMBDA * (p @ p + q @ q)) / 2


def draws(count, size=4):
    return tuple(jnp.asarray(np.random.default_rng(0).normal(size=(count, size)), jnp.float32))


class RuleTest(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_sgd_steps_down_the_gradient_from_the_old_rows(self):
        p, q = draws(2)
        rows = [model.Side(WeightState(row, ()), None) for row in (p, q)]

        @self.variant
        def update(user, item):
            shared = model.shared_terms(rules.SGD, user, item, 0.7)
            return *model.update_rows(rules.SGD, user, item, shared, 0.1, LAMBDA), shared.error

        user, item, error = update(*rows)
        slope_p, slope_q = jax.grad(loss)((p, q), 0.7)
        chex.assert_trees_all_close(
            (user.factors.weight, item.factors.weight, error),
            (p - 0.1 * slope_p, q - 0.1 * slope_q, 0.7 - p @ q),
            atol=1e-6,
        )

    @chex.variants(with_jit=True, without_jit=True)
    def test_the_hessian_vector_product_of_smd_matches_autodiff(self):
        p, q, v_p, v_q = draws(4)
        user, item = WeightState(p, rules.SmdState(1, v_p)), WeightState(q, rules.SmdState(1, v_q))
        shared, total = (0.01, LAMBDA, 0.7 - p @ q), rules.SMD.term(user, item).sum()
        product = self.variant(rules.hessian_times_trace)
        _, expected = jax.jvp(lambda rows: jax.grad(loss)(rows, 0.7), [(p, q)], [(v_p, v_q)])
        found = tuple(
            product(own.state, Step(*shared, own.weight, *partner, total))
            for own, partner in ((user, item), (item, user))
        )
        chex.assert_trees_all_close(found, expected, atol=1e-5)


def test_smd_at_most_halves_a_rate_and_idbd_never_flips_its_trace():
    step = Step(1.0, 0.0, 1.0, weight=0.0, partner=3.0, partner_state=rules.SmdState(), total=0.0)
    assert rules.SMD.update(-3.0, rules.SmdState(1.0, -1e4), step)[1].gain == 0.5
    change, idbd = rules.IDBD.update(-3.0, rules.IdbdState(0.0, 5.0), step)
    assert idbd.trace == change


def test_the_compensated_sum_keeps_what_float32_drops():
    start = model.Sum(jnp.float32(2**24), jnp.float32(0))
    summed = jax.lax.fori_loop(0, 1000, lambda _, total: total.add(jnp.float32(0.5)), start)
    assert summed.total == 2**24 + 500


@pytest.mark.parametrize("engine", ENGINES)
def test_a_rule_from_optax_sees_one_weight_of_one_model(engine):
    """Adam counts its steps in an integer, and the norm would mix weights if it saw several."""
    chain = optax.chain(optax.clip_by_global_norm(0.05), optax.scale_by_adam(b2=0.9))

    def update(gradient, state, step):
        direction, state = chain.update(gradient, state)
        return -step.rate * direction, state

    rule, rates = mf.Rule(chain.init, update), np.array([0.01, 0.003])
    first, ratings = (
        mf.init(jax.random.key(0), 40, 30, 2, rule=rule),
        mf.prepare(*TRIPLES, engine=engine),
    )
    found = jax.vmap(lambda rate: mf.epoch(first, ratings, rate, rule=rule))(rates)
    weights = [np.array(table, float) for table in first[:2]]
    moments = [np.zeros((3, *table.shape)) for table in weights]
    for *rows, value in zip(*TRIPLES, strict=True):
        p, q = (table[row].copy() for table, row in zip(weights, rows, strict=True))
        for side, (own, partner) in enumerate([(p, q), (q, p)]):
            gradient = np.clip(LAMBDA * own - (value - p @ q) * partner, -0.05, 0.05)
            kept = moments[side][:, rows[side]]
            kept[:] = kept[0] + 1, *(0.9 * kept[n] + 0.1 * gradient**n for n in (1, 2))
            mean, square = kept[1:] / (1 - 0.9 ** kept[0])
            weights[side][rows[side]] -= rates[1] * mean / (np.sqrt(square) + 1e-8)
    chex.assert_trees_all_close([found.users[1], found.items[1]], weights, atol=1e-5)


@pytest.mark.parametrize(
    ("init", "update", "message"),
    [
        (lambda w: jnp.zeros(3), None, "only scalars"),
        (lambda w: 0.0, lambda g, s, step: -g, "returns a pair"),
        (lambda w: 0.0, lambda g, s, step: (-g[None], s), "a scalar to add"),
        (lambda w: 0.0, lambda g, s, step: (-g, (s, s)), "a state like"),
    ],
)
def test_a_rule_of_the_wrong_form_is_named(init, update, message):
    rule = mf.Rule(init, update)
    with pytest.raises(ValueError, match=message):
        mf.epoch(
            mf.init(jax.random.key(0), 40, 30, 2, rule=rule), mf.prepare(*TRIPLES), 1, rule=rule
        )
