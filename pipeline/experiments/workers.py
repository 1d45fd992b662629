"""Running trials side by side, with one process for each core or GPU."""

import os
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import cycle, islice
from pathlib import Path

import torch
from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from ...extract.devices import resolve_devices
from ...models.encoders.registry import ENCODERS
from ...models.heads.registry import HEADS
from ...models.registry import load_plugin, plugin_files
from .trials import Trial, run_trial

_BYTES_PER_WORKER = 3e9  # PyTorch, a text encoder and cached features
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def run_trials(
    trials: Sequence[Trial], device: str, workers: int | None
) -> Generator[tuple[Trial, str | None], None, None]:
    """Run the trials, and yield each as it ends, with the reason if it failed."""
    devices = resolve_devices(device)
    is_finetuning = any(trial.row.config and trial.row.config.finetune for trial in trials)
    if workers is None:
        # A backbone keeps every core busy by itself, and needs much memory.
        workers = len(devices) if devices[0].type == "cuda" or is_finetuning else _cpu_workers()
    names = list(islice(cycle(map(str, devices)), min(workers, len(trials))))
    if len(names) > 1:
        yield from _run_in_processes(trials, names)
        return
    threads = torch.get_num_threads()
    try:
        for trial in trials:
            torch.set_num_threads(_thread_count(trial, threads))
            yield trial, run_trial(trial, names[0])
    finally:
        torch.set_num_threads(threads)


def _thread_count(trial: Trial, available: int) -> int:
    """A head gets one thread however many workers there are, so that its sums are always the same."""
    return available if trial.row.config and trial.row.config.finetune else 1


def _cpu_workers() -> int:
    if not hasattr(os, "sysconf"):
        return cpu_count()
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(cpu_count(), int(memory_bytes / _BYTES_PER_WORKER)))


def _run_in_processes(trials: Sequence[Trial], devices: Sequence[str]) -> Iterator[tuple[Trial, str | None]]:
    """Give each worker a pool of its own, so that a process that dies takes only its own trial with it."""
    waiting, idle = deque(trials), list(range(len(devices)))
    pools: dict[int, ProcessPoolExecutor] = {}
    running: dict[Future[str | None], tuple[int, Trial]] = {}
    threads = max(1, cpu_count() // len(devices))
    try:
        while waiting or running:
            while waiting and idle:
                worker, trial = idle.pop(), waiting.popleft()
                if worker not in pools:
                    start = (plugin_files(), os.getpid())
                    pools[worker] = ProcessPoolExecutor(
                        1, initializer=_start, initargs=start, env=_ONE_THREAD
                    )
                classes = (HEADS.classes(), ENCODERS.classes())
                work = (classes, trial, devices[worker], _thread_count(trial, threads))
                running[pools[worker].submit(_work, *work)] = worker, trial
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, trial = running.pop(future)
                idle.append(worker)
                try:
                    reason = future.result()
                except BrokenProcessPool as error:
                    pools.pop(worker).shutdown(kill_workers=True)
                    cause = str(error).partition(".")[0]
                    reason = f"its process ended ({cause}); if memory ran out, give fewer --workers"
                except Exception as error:  # such as a user's class that cannot be pickled
                    reason = f"it could not be sent to a process ({error}); use --plugin, or --workers 1"
                yield trial, reason
    finally:
        for pool in pools.values():
            pool.shutdown(kill_workers=bool(running))


def _start(plugins: Sequence[Path], parent_id: int) -> None:
    def end_with_parent() -> None:
        """A worker that outlived a killed command would keep its run locked."""
        while os.getppid() == parent_id:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    for plugin in plugins:
        load_plugin(plugin)


def _work(classes: tuple[dict[str, type], ...], trial: Trial, device: str, threads: int) -> str | None:
    """Run a trial in a worker, which is also told of the heads and encoders that a notebook defines."""
    heads, encoders = classes
    for name, head in heads.items():
        HEADS.register(name)(head)
    for name, encoder in encoders.items():
        ENCODERS.register(name)(encoder)
    torch.set_num_threads(threads)
    return run_trial(trial, device)
