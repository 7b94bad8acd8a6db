"""The public networks and training functions, against the equations."""

import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference_networks as reference
from absl.testing import parameterized
from flax import nnx
from made_up_sessions import ITEMS, counting_sessions, random_params, random_sessions

from recsys_jax import nextitem
from recsys_jax.errors import InputError
from recsys_jax.nextitem import kernels, losses, networks

NETWORKS = {
    "lstm": (nextitem.Lstm(ITEMS, 6, 8), reference.lstm_scores),
    "printed_lstm": (
        nextitem.Lstm(ITEMS, 6, 8, candidate="sigmoid"),
        functools.partial(reference.lstm_scores, candidate="sigmoid"),
    ),
    "gru": (nextitem.Gru(ITEMS, 6, 8, 0.0), reference.gru_scores),
    "sasrec": (nextitem.SasRec(ITEMS, 6, 0.0), reference.sasrec_scores),
}
KEY = jax.random.key(3)
PROPOSAL = nextitem.Proposal.from_counts(np.arange(ITEMS) ** 2)


class LastItem(nn.Module):
    @nn.compact
    def __call__(self, items, train=False):
        return nn.Embed(ITEMS, 8)(items)


def quick(optimizer):
    return nextitem.Trainer(nextitem.with_output_layer(LastItem(), ITEMS), optimizer)


class NetworkTest(chex.TestCase):
    @chex.variants(with_jit=True)
    @parameterized.parameters(*NETWORKS)
    def test_a_network_follows_its_equations(self, name):
        (network, slow), cart = NETWORKS[name], np.array([3, 9, 3, 0, 39])
        params = random_params(network, 0)
        found = self.variant(functools.partial(nextitem.scores, network))(params, cart)
        np.testing.assert_allclose(found, slow(params, cart), atol=1e-4)


def test_sasrec_has_one_table_of_items_for_input_and_output():
    shapes = [leaf.shape for leaf in jax.tree.leaves(random_params(NETWORKS["sasrec"][0], 0))]
    assert [shape for shape in shapes if ITEMS in shape] == [(ITEMS, 6)]


@pytest.mark.parametrize(
    ("loss", "slow_loss", "count", "proposal"),
    [
        (nextitem.cross_entropy, reference.sampled_softmax, None, None),
        (nextitem.cross_entropy, reference.sampled_softmax, 12, PROPOSAL),
        (nextitem.bpr_max, reference.bpr_max, 12, None),
        (lambda target, others: others.mean() - target,) * 2 + (None, None),
    ],
)
def test_a_batchs_loss_is_the_sum_over_its_targets_divided_by_its_rows(
    loss, slow_loss, count, proposal
):
    (network, slow), sessions = NETWORKS["lstm"], random_sessions(2, 14)
    params, drawn = (
        random_params(network, 2),
        losses.draw_negatives(jax.random.split(KEY)[1], count, ITEMS, proposal),
    )
    items, correction = jax.device_get(drawn) or (np.arange(ITEMS), 0)
    assert np.isin(sessions.items, items).any()
    expected = sum(
        slow_loss(scores[target], (scores[items] - correction)[items != target])
        for session in map(sessions.__getitem__, range(14))
        for scores, target in zip(slow(params, session[:-1]), session[1:], strict=True)
    )
    trainer = nextitem.Trainer(network, optax.sgd(1), loss, count)
    batch = nextitem.pad(sessions).take(np.array([*range(14), -1, -1]))
    found = jax.jit(nextitem.batch_loss, static_argnums=0)(trainer, params, batch, KEY, proposal)
    np.testing.assert_allclose(found, expected / 16, rtol=1e-4)


def test_the_log_q_correction_makes_the_sampled_loss_approach_the_full_one():
    full, batch = quick(optax.sgd(1)), nextitem.pad(random_sessions(4, 16))
    sampled = nextitem.Trainer(full.network, full.optimizer, negatives=40_000)
    arguments = random_params(full.network, 4), batch, KEY, PROPOSAL
    loss = jax.jit(nextitem.batch_loss, static_argnums=0)
    np.testing.assert_allclose(loss(sampled, *arguments), loss(full, *arguments), rtol=0.01)


def test_a_vmap_over_rates_and_seeds_gives_what_each_gives_alone():
    sessions, rates, keys = (
        nextitem.pad(counting_sessions(0, 100)),
        jnp.array([0.0, 0.1]),
        jax.random.split(KEY),
    )

    def train(rate, key):
        trainer = quick(optax.adam(rate))
        state, _ = nextitem.epoch(trainer, nextitem.init(trainer, key), sessions, 16)
        return nextitem.epoch(trainer, state, sessions, 16)[1].sum()

    still, moved = jax.jit(jax.vmap(train))(rates, keys)
    assert moved < 0.7 * still
    np.testing.assert_allclose(jax.jit(train)(rates[1], keys[1]), moved, rtol=1e-4)


def test_an_optimiser_gets_the_weights_and_the_loss_that_it_asks_for():
    trainer = quick(optax.chain(optax.add_decayed_weights(0.01), optax.polyak_sgd(1.0)))
    batch = nextitem.pad([[1, 2, 3], [4, 5]])

    @jax.jit
    def two_steps(key):
        state, first = nextitem.step(trainer, nextitem.init(trainer, key), batch)
        return first, nextitem.step(trainer, state, batch)[1]

    first, second = two_steps(KEY)
    assert second < 0.8 * first


def test_a_module_without_an_output_layer_is_told_how_to_get_one():
    with pytest.raises(TypeError, match="with_output_layer"):
        nextitem.Trainer(LastItem(), optax.sgd(1))


def test_initial_weights_are_uniform_xavier_with_zero_biases():
    trainer = nextitem.Trainer(nextitem.Lstm(500), optax.sgd(1))
    for weights in jax.jit(nextitem.init, static_argnums=0)(trainer, KEY).params.values():
        bound = np.sqrt(6 / sum(weights.shape)) if weights.ndim == 2 else 0
        np.testing.assert_allclose(np.abs(weights).max(), bound, rtol=0.01)
        np.testing.assert_allclose(np.std(weights), bound / np.sqrt(3), rtol=0.03)


@pytest.mark.parametrize(("rate", "from_bytes"), [(0.25, True), (0.1, False)])
def test_a_cpus_dropout_drops_its_share_and_keeps_the_mean(rate, from_bytes):
    class Dropping(nn.Module):
        @nn.compact
        def __call__(self, items, train):
            return nn.Dropout(rate)(items, deterministic=not train)

    def drop(key):
        return np.array(jax.jit(lambda: networks.features(Dropping(), {}, ones, key))())

    ones = jnp.ones((201, 199))
    with nn.intercept_methods(kernels.CPU.intercept):
        dropped, kept = drop(KEY), drop(None)
    np.testing.assert_allclose([(dropped == 0).mean(), dropped.mean()], [rate, 1], atol=0.01)
    np.testing.assert_array_equal(kept, 1)
    assert (dropped != drop(KEY)).any() == from_bytes


def test_a_module_of_nnx_gets_its_dropout_stream():
    class Dropping(nnx.Module):
        def __init__(self, rngs):
            self.embed, self.drop = nnx.Embed(ITEMS, 8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, items, train=False):
            return self.drop(self.embed(items), deterministic=not train)

    network = nextitem.with_output_layer(nnx.bridge.to_linen(Dropping), ITEMS)
    params = nextitem.init(nextitem.Trainer(network, optax.sgd(1)), KEY).params
    features = jax.jit(functools.partial(networks.features, network, params, np.arange(30)))
    first, second, off = (np.array(features(key)) for key in (*jax.random.split(KEY), None))
    assert 0.3 < (first == 0).mean() < 0.7
    assert (first != second).any()
    assert off.all()


def test_an_epoch_visits_each_session_once_wherever_the_state_stands():
    """Session n alone holds item n, so each row of the embedding counts a session's visits."""

    class Counting(nn.Module):
        def setup(self):
            self.visits = self.param("visits", nn.initializers.zeros, (650, 1))

        def __call__(self, items, train=False):
            return self.visits[items]

        def item_table(self):
            return jnp.ones((650, 1))

    trainer = nextitem.Trainer(Counting(), optax.sgd(64), lambda target, _: -target)
    sessions, state = nextitem.pad([[n, 0] for n in range(650)]), nextitem.init(trainer, KEY)
    for steps in (0, 5, 11):
        begun = state._replace(steps=np.int32(steps))
        after, _ = jax.jit(nextitem.epoch, static_argnums=0)(trainer, begun, sessions)
        np.testing.assert_array_equal(after.params["visits"], 1)


class Biased(LastItem):
    def item_table(self):
        return jnp.ones((ITEMS, 8))

    def item_bias(self):
        return jnp.zeros((ITEMS, 1))


PRIVATE = optax.contrib.dpsgd(0.1, 1.0, 1.0, 0)
AVERAGING = optax.stateless(lambda gradients, _: jax.tree.map(lambda g: g.mean(0), gradients))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"optimizer": PRIVATE}, "a gradient for each example"),
        ({"optimizer": optax.chain(PRIVATE, optax.add_decayed_weights(0.1))}, "each example"),
        ({"optimizer": AVERAGING}, "a gradient for each example"),
        ({"loss": lambda target, others: target[None]}, r"one number.*shape \(1,\)"),
        ({"loss": lambda target, others: (target, target), "negatives": 3}, "one number"),
        ({"network": Biased()}, r"item_bias\(\).*\(40,\).*\(40, 1\)"),
        ({"network": nextitem.SasRec(ITEMS, 4, longest_cart=1)}, "at most 1 items.*longest_cart=2"),
        ({"sessions": [[1, 2, 3]]}, r"nextitem.pad\(sessions\)"),
        ({"sessions": nextitem.Batch(np.array([1, 2]), np.array(2))}, r"shapes \(2,\) and \(\)"),
        ({"sessions": nextitem.pad([])}, "one session or more"),
        ({"sessions": nextitem.pad([[1, 2, 40]])}, "no item 40 in a catalogue of 40"),
        ({"sessions": nextitem.Batch(np.array([[-1, 2]]), np.array([2]))}, "no item -1"),
        ({"sessions": nextitem.Batch(np.array([[1.5, 2]]), np.array([2]))}, "whole numbers"),
        ({"negatives": 3, "proposal": nextitem.Proposal.from_counts([1, 2])}, "counts of 2 items"),
    ],
)
@pytest.mark.parametrize("train", [nextitem.step, nextitem.epoch])
def test_a_mistake_is_named_while_tracing(train, changes, words):
    given = {"network": quick(None).network, "optimizer": optax.sgd(1)} | changes
    sessions, proposal = (
        given.pop("sessions", nextitem.pad([[1, 2, 3]])),
        given.pop("proposal", None),
    )
    trainer = nextitem.Trainer(**given)
    with pytest.raises(InputError, match=words):
        jax.eval_shape(
            lambda key: train(trainer, nextitem.init(trainer, key), sessions, proposal=proposal),
            KEY,
        )


@pytest.mark.parametrize("sessions", [[[1, -1]], [[1, 2.5]], [["a", "b"]], [1, 2], [[2**31, 1]]])
def test_only_indices_can_be_padded(sessions):
    with pytest.raises(InputError, match="whole numbers from 0"):
        nextitem.pad(sessions)


def test_no_negatives_and_a_batch_of_carts_are_refused():
    network = quick(None).network
    with pytest.raises(InputError, match="at least 1"):
        nextitem.Trainer(network, optax.sgd(1), negatives=0)
    with pytest.raises(InputError, match="use vmap"):
        nextitem.scores(network, random_params(network, 0), [[1, 2]])


def test_an_unknown_item_is_refused_where_it_is_known_and_never_scores_as_another():
    trainer = quick(optax.sgd(1))
    params, scores = random_params(trainer.network, 0), np.arange(5.0)
    of_cart = functools.partial(nextitem.scores, trainer.network, params)
    for wrong in (
        lambda: of_cart([1, 40]),
        lambda: nextitem.rank(scores, -1),
        lambda: nextitem.predictions(scores[None], [7], np.ones(5)),
    ):
        with pytest.raises(InputError, match="There is no item"):
            wrong()
    assert list(np.isnan(jax.jit(of_cart)(np.array([1, 40, 2]))[:, 0])) == [False, True, True]
    assert [jax.jit(nextitem.rank)(scores, target) for target in (4, 7, -1)] == [1, 5, 5]
    loss = jax.jit(lambda *batch: nextitem.batch_loss(trainer, params, nextitem.Batch(*batch), KEY))
    found = [loss(np.array([[1, 2, -1]]), np.array([length])) for length in (2, 3)]
    assert list(np.isnan(found)) == [False, True]
