"""Paper A's network in PyTorch, as a careful user would write it: the benchmark's peer."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from recsys_jax.datasets.sessions import Sessions


class TorchLstm(nn.Module):
    """`form` is how `nn.LSTM` gets its sessions, packed or padded: either can be the faster."""

    def __init__(self, items: int, form: str, device: str):
        super().__init__()
        self.form, self.device = form, device
        self.embedding = nn.Embedding(items, 20)
        self.lstm = nn.LSTM(20, 50)
        self.output = nn.Linear(50, items)
        for weights in self.parameters():
            (nn.init.xavier_uniform_ if weights.ndim == 2 else nn.init.zeros_)(weights)
        self.to(device)
        self.optimiser = torch.optim.Adam(self.parameters(), 1e-3, fused=True)

    def features(self, sessions: Sessions, chosen: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The state before each real target, and those targets."""
        lengths = sessions.offsets[chosen + 1] - sessions.offsets[chosen] - 1
        order = np.argsort(-lengths, kind="stable")
        starts, lengths = sessions.offsets[chosen[order]], lengths[order]
        positions = np.arange(lengths[0])[:, None]
        real = positions < lengths
        events = np.where(real, starts + positions, 0)
        if self.form == "packed":
            embedded = self.embedding(self._tensor(sessions.items[events[real]]))
            packed = nn.utils.rnn.PackedSequence(embedded, torch.from_numpy(real.sum(axis=1)))
            states = self.lstm(packed)[0].data
        else:
            states = self.lstm(self.embedding(self._tensor(sessions.items[events])))[0]
            states = states.flatten(0, 1).index_select(0, self._tensor(np.flatnonzero(real)))
        return states, self._tensor(sessions.items[events[real] + 1])

    def train_steps(self, sessions: Sessions, steps: np.ndarray) -> float:
        """`steps` [S, 64] holds session indices, and -1 where a step is short."""
        total = torch.zeros((), device=self.device)
        for chosen in steps:
            states, targets = self.features(sessions, chosen[chosen >= 0])
            loss = nn.functional.cross_entropy(self.output(states), targets, reduction="sum") / 64
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            total += loss.detach()
        return total.item()

    @torch.inference_mode()
    def top_k(self, states: torch.Tensor, k: int, chunk: int = 256) -> np.ndarray:
        found = [self.output(some).topk(k).indices for some in states.split(chunk)]
        return torch.cat(found).cpu().numpy()

    @torch.inference_mode()
    def accuracy(self, sessions: Sessions, k: int) -> float:
        hits = sum(
            (self.top_k(states, k) == targets.cpu().numpy()[:, None]).sum()
            for states, targets in self.all_features(sessions)
        )
        return float(hits / sessions.target_count)

    def all_features(self, sessions: Sessions) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        by_length = np.argsort(sessions.lengths)
        for chosen in np.array_split(by_length, -(-len(sessions) // 1024)):
            yield self.features(sessions, chosen)

    def _tensor(self, indices: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(indices).to(self.device, torch.long)
