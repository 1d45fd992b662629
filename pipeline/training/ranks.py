"""The processes that `torchrun` starts for one training run. Without it, there is one."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ...data.errors import InputError
from ...extract.devices import resolve_device
from ...models.heads.sharing import Share

Value = TypeVar("Value")

_TIMEOUT = timedelta(days=2)  # one process may extract for hours after another is done


@dataclass(frozen=True)
class Ranks:
    """This process's place among those of a run.

    Every process must call `gathered`, `from_lead`, `parallel` and `mean` in the same order.
    """

    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the lead, the one process that writes the run's files."""
        return self.rank == 0

    def gathered(self, value: Value) -> list[Value]:
        """Collect every process's `value`, in the order of their ranks."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_lead(self, action: Callable[[], Value]) -> Value:
        """Run `action` on the lead alone, and give its result, or its refusal, to every process."""
        result: Any = None
        try:
            result = action() if self.leads else None
        except InputError as error:
            result = error
        result = self.gathered(result)[0]
        if isinstance(result, InputError):
            raise result
        return result

    def share(self, total: int) -> Share:
        """Return this process's part of a batch of `total` videos."""
        return Share(self.rank * total // self.count, (self.rank + 1) * total // self.count, total)

    def require_batch(self, setting: str, batch_size: int, sample_count: int) -> None:
        """Refuse batches that would leave a process without a video."""
        if min(batch_size, sample_count) < self.count:
            raise InputError(
                f"{self.count} processes cannot share batches of {min(batch_size, sample_count)}; "
                f"start fewer, or raise {setting}"
            )

    def finish(self) -> None:
        """Leave the group at exit. Call it only after success: a process that fails alone must not wait."""
        if self.count > 1:
            atexit.register(_leave)

    def parallel(self, module: nn.Module, *, find_unused_parameters: bool = False) -> nn.Module:
        """Wrap `module` so that the processes average its gradients."""
        if self.count == 1:
            return module
        return DistributedDataParallel(module, find_unused_parameters=find_unused_parameters)

    def mean(self, terms: dict[str, Tensor], share: Share) -> dict[str, Tensor]:
        """Turn means over this process's videos into means over the whole batch."""
        if self.count == 1:
            return terms
        values = torch.stack(list(terms.values())) * share.fraction
        distributed.all_reduce(values)
        return dict(zip(terms, values, strict=True))


def join(device: str) -> tuple[Ranks, str]:
    """Return this process's place among the others, and the device that `device` means for it."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        return Ranks(), device
    on_gpu = resolve_device(device).type == "cuda"
    if on_gpu:
        if device.lower() not in ("auto", "cuda"):
            raise InputError(
                f"under torchrun each process takes its own GPU, not '{device}'; use --device auto"
            )
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(resolve_device(device))
    if not distributed.is_initialized():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=_TIMEOUT)
    atexit.unregister(_leave)
    return Ranks(distributed.get_rank(), distributed.get_world_size()), device


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
