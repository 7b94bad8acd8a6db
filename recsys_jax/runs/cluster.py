"""Several processes under `jax.distributed`, sharing one run folder.

Cells are independent, so the processes need no collectives. They exchange only two short
messages for each list of cells, through the coordinator's key-value store.
"""

import contextlib
import dataclasses
import heapq
import json
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any

from recsys_jax import devices
from recsys_jax.errors import InputError
from recsys_jax.options import Options, option

_HEARTBEAT_SECONDS = 30
_POLL_SECONDS = 0.2
_TOPIC = "recsys_jax"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hardware(Options):
    """How a run is spread out. Its results do not depend on this, beyond rounding."""

    cells_at_once: int | None = option(
        None,
        "The most networks that the portable engine trains as one group, under vmap. By default 10 "
        "for each device, if they fit.",
        at_least=1,
        at_most=256,
    )
    distributed: bool = option(
        False, "Run on every host of a TPU pod or a Slurm job, which JAX detects."
    )
    coordinator: str | None = option(
        None, "HOST:PORT of process 0, to run on several hosts without detection."
    )
    processes: int | None = option(None, "With --coordinator: how many there are.", at_least=1)
    process_id: int | None = option(None, "With --coordinator: which one this is.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            len({value is None for value in (self.coordinator, self.processes, self.process_id)})
            > 1
        ):
            raise InputError("--coordinator, --processes and --process_id go together.")
        if self.coordinator is not None and not self.coordinator.rpartition(":")[2].isdigit():
            raise InputError(f"--coordinator takes HOST:PORT, not {self.coordinator!r}.")
        if self.processes and (self.process_id or 0) >= self.processes:
            raise InputError("--process_id counts from 0, so it must be below --processes.")


def connect(hardware: Hardware) -> None:
    """Starts `jax.distributed` if `hardware` asks for it. Call it before JAX first computes."""
    if not (hardware.distributed or hardware.coordinator):
        return
    import jax

    # A run on one machine need not listen on its network.
    on_loopback = (hardware.coordinator or "").startswith(("127.", "localhost:", "[::1]"))
    jax.config.update("jax_cpu_collectives_implementation", None)
    try:
        jax.distributed.initialize(
            hardware.coordinator,
            hardware.processes,
            hardware.process_id,
            cluster_detection_method="deactivate" if hardware.coordinator else None,
            coordinator_bind_address=hardware.coordinator if on_loopback else None,
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise InputError(
            f"JAX found no cluster ({error}). Give --coordinator, --processes and --process_id."
        ) from None
    # The processes meet here, before bad input or slow reading can hold one of them back.
    devices.local_devices()
    # JAX has taken SIGTERM, and would only note it. A scheduler sends it to end a job.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def share_out(costs: Mapping[str, float], processes: int) -> list[list[str]]:
    """Each cell, costliest first, goes to the process with the least work."""
    shares: list[list[str]] = [[] for _ in range(processes)]
    loads = [(0.0, process) for process in range(processes)]
    for key in sorted(costs, key=lambda key: -costs[key]):
        load, process = loads[0]
        shares[process].append(key)
        heapq.heapreplace(loads, (load + costs[key], process))
    return shares


class Cluster:
    """This process among the others, if there are any. All must make the same calls in order."""

    _exchanges = 0  # Of this process, so that a second study uses new keys.

    def __init__(self) -> None:
        # JAX has no public name for its coordinator's client. Without JAX, there is no cluster.
        state: Any = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
        self._client: Any = state and state.client
        self.index = state.process_id if self._client else 0
        self.size = state.num_processes if self._client else 1

    @property
    def leads(self) -> bool:
        return self.index == 0

    def exchange(self, message: Any) -> list[Any]:
        """Waits for every process's message."""
        if self.size == 1:
            return [message]
        Cluster._exchanges += 1
        topic = f"{_TOPIC}/{Cluster._exchanges}/"
        self._client.key_value_set(f"{topic}{self.index}", json.dumps(message))
        while len(messages := dict(self._client.key_value_dir_get(topic))) < self.size:
            self.check()
            time.sleep(_POLL_SECONDS)
        return [json.loads(messages[f"{topic}{index}"]) for index in range(self.size)]

    def check(self) -> None:
        if self.size > 1 and (failures := self._client.key_value_dir_get(f"{_TOPIC}/failed/")):
            raise InputError(failures[0][1])

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Tells the other processes of an error, so that they stop too."""
        try:
            yield
        except BaseException as error:
            if self.size > 1:
                text = f"Process {self.index} stopped: {str(error) or type(error).__name__}"
                self._client.key_value_set(f"{_TOPIC}/failed/{self.index}", text, True)
            raise
