"""Simulated markets, in place of Paper A's private data. Nothing here is fitted to its results.

All markets draw their range from one catalogue, whose items are grouped in themes. A session has
a hidden intent, which is a theme. Each purchase comes from that theme, or is the companion of the
item before it, or is any item by its popularity. So the whole cart says more than its last item.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recsys_jax.datasets.session_data import SessionData
from recsys_jax.datasets.sessions import MAX_LENGTH, MIN_LENGTH, Sessions
from recsys_jax.datasets.vocabulary import Vocabulary
from recsys_jax.seeds import generator


class MarketPlan(NamedTuple):
    region: str
    sessions: int
    items: int


MARKETS = {
    # The sizes of these six are Table 1 of the paper.
    "canada": MarketPlan("north", 490_000, 12_000),
    "france": MarketPlan("south", 676_000, 15_000),
    "germany": MarketPlan("centre", 1_636_000, 18_000),
    "poland": MarketPlan("north", 368_000, 10_000),
    "spain": MarketPlan("south", 346_000, 11_000),
    "sweden": MarketPlan("north", 386_000, 11_000),
    # For the others it gives only ranges, so these sizes are ours.
    "austria": MarketPlan("centre", 320_000, 12_000),
    "china": MarketPlan("asia", 600_000, 12_000),
    "italy": MarketPlan("south", 450_000, 13_000),
    "japan": MarketPlan("asia", 400_000, 11_000),
    "netherlands": MarketPlan("centre", 520_000, 14_000),
    "south_korea": MarketPlan("asia", 300_000, 10_000),
    "switzerland": MarketPlan("centre", 340_000, 12_000),
}
CATALOGUE_ITEMS = 20_000
SMALLEST_SCALE = 0.001
REGIONAL_SHARE = 0.8
"""The correlation of two markets' log tastes within a region. Between regions it is 0."""

FROM_INTENT, FROM_COMPANION, FROM_POPULARITY = 0.55, 0.15, 0.30
_FLAT_SHARE = 0.08  # Of popularity, so that every item of a range is bought.
_SESSIONS_A_CUSTOMER, _LOYALTY = 3, 0.3
_START_SECONDS, _SPAN_SECONDS = 1_577_836_800.0, 730 * 86_400.0


@dataclasses.dataclass(frozen=True, eq=False)
class SimulatedMarket:
    """The truth about one market. Arrays have an entry for each item of the shared catalogue."""

    name: str
    session_count: int
    taste: np.ndarray  # The market's own part of log popularity.
    popularity: np.ndarray  # Sums to 1, and is 0 outside the market's range.
    theme: np.ndarray  # Ascending, so a theme's items are adjacent.
    companion: np.ndarray

    @property
    def intents(self) -> np.ndarray:
        return np.bincount(self.theme, self.popularity)

    def next_item_probabilities(self, cart: Sequence[int]) -> np.ndarray:
        """The true distribution of the item after `cart`: no model can do better."""
        intents = self.intents
        within_theme = self.popularity / np.maximum(intents[self.theme], 1e-300)
        belief = intents.copy()
        for position, item in enumerate(cart):
            # A first item has no companion, and that share goes to the intent.
            from_intent = FROM_INTENT if position else FROM_INTENT + FROM_COMPANION
            likelihood = np.full(len(intents), FROM_POPULARITY * self.popularity[item])
            likelihood[self.theme[item]] += from_intent * within_theme[item]
            if position and self.companion[cart[position - 1]] == item:
                likelihood += FROM_COMPANION
            belief *= likelihood
            belief /= belief.sum()
        probabilities = FROM_INTENT * belief[self.theme] * within_theme
        probabilities += FROM_POPULARITY * self.popularity
        probabilities[self.companion[cart[-1]]] += FROM_COMPANION
        return probabilities

    def sample(self, rng: np.random.Generator) -> tuple[Sessions, np.ndarray]:
        """The sessions, and the customer of each."""
        count, intents = self.session_count, self.intents
        extra = rng.lognormal(mean=0.5, sigma=1.1, size=count)
        lengths = np.minimum(MIN_LENGTH + extra, MAX_LENGTH).astype(np.int64)
        customers = rng.integers(max(1, count // _SESSIONS_A_CUSTOMER), size=count)
        favourite, passing = rng.choice(len(intents), (2, count), p=intents)
        intent = np.where(rng.random(count) < _LOYALTY, favourite[customers], passing)
        theme_start = (np.cumsum(intents) - intents)[intent]
        on_sale = np.flatnonzero(self.popularity)
        cumulative = np.cumsum(self.popularity[on_sale])[:-1]
        sessions = Sessions.from_lengths(np.empty(lengths.sum(), np.int32), lengths)
        for position in range(lengths.max()):
            going = np.flatnonzero(lengths > position)
            source, quantile = rng.random((2, len(going)))
            in_theme = theme_start[going] + quantile * intents[intent[going]]
            quantile = np.where(source < FROM_POPULARITY, quantile, in_theme)
            bought = on_sale[np.searchsorted(cumulative, quantile, side="right")]
            slots = sessions.offsets[going] + position
            if position:
                companions = self.companion[sessions.items[slots - 1]]
                bought = np.where(source > 1 - FROM_COMPANION, companions, bought)
            sessions.items[slots] = bought
        return sessions, customers


def simulated_market(name: str, scale: float = 1.0) -> SimulatedMarket:
    """`scale` shrinks the number of sessions and the catalogue alike."""
    plan, size = MARKETS[name], round(CATALOGUE_ITEMS * scale)
    theme = np.arange(size) // max(4, round(np.sqrt(size) / 3))
    shared, regional, own = (generator("simulated", who) for who in ("all", plan.region, name))

    def by_item_and_theme(rng: np.random.Generator) -> np.ndarray:
        return 0.8 * rng.standard_normal(size) + 0.6 * rng.standard_normal(size)[theme]

    def local() -> np.ndarray:
        parts = by_item_and_theme(regional), by_item_and_theme(own)
        return np.sqrt(REGIONAL_SHARE) * parts[0] + np.sqrt(1 - REGIONAL_SHARE) * parts[1]

    appeal, taste, fit_for_range = by_item_and_theme(shared), local(), local()
    in_range = np.zeros(size, bool)
    in_range[np.argsort(-(appeal + fit_for_range))[: round(plan.items * scale)]] = True
    weight = np.exp(1.4 * appeal + taste) * in_range
    popularity = (1 - _FLAT_SHARE) * weight / weight.sum() + _FLAT_SHARE * in_range / in_range.sum()
    companion = _companions(theme, in_range, shared.random(size))
    return SimulatedMarket(name, round(plan.sessions * scale), taste, popularity, theme, companion)


def _companions(theme: np.ndarray, in_range: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The next item on sale, in an order that all markets share and that keeps themes together."""
    on_sale = np.flatnonzero(in_range)
    chain = on_sale[np.lexsort((order[on_sale], theme[on_sale]))]
    companion = np.arange(len(theme))
    companion[chain] = np.roll(chain, -1)
    return companion


def simulate_markets(names: Sequence[str], scale: float = 1.0) -> SessionData:
    """Items are indices into the shared catalogue. A market is the same in any company."""
    markets = [simulated_market(name, scale) for name in names]
    sessions, customers, times = [], [], []
    for index, market in enumerate(markets):
        rng = generator("simulated sessions", market.name)
        sampled, customer = market.sample(rng)
        sessions.append(sampled)
        customers.append(customer + sum(earlier.session_count for earlier in markets[:index]))
        times.append(_START_SECONDS + _SPAN_SECONDS * np.sort(rng.random(len(sampled))))
    # Shuffled, so that neither themes nor companions show as an order of ids.
    numbers = generator("simulated ids").permutation(len(markets[0].theme))
    return SessionData(
        name=f"simulated markets at scale {scale:g}",
        sessions=Sessions.concatenate(sessions),
        vocabulary=Vocabulary.of(f"sim{number:05d}" for number in numbers),
        markets=tuple(names),
        market_of=np.repeat(np.arange(len(names), dtype=np.int32), [len(s) for s in sessions]),
        times=np.concatenate(times),
        customers=np.concatenate(customers).astype(np.int32),
        simulated=True,
    )
