"""Makes Lightning's checkpoints resume a loader exactly.

Left to itself, Lightning saves the state of rank 0 alone, saves it a batch late if the length is
unknown, and trains an empty epoch after a state from the end of one. So a `ResumingLoader` takes
the loader's place in its loop. No public hook runs before that loop starts to read, so this goes by
private names, and `check_joined` makes sure by public ones that it has worked.
"""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import signature
from itertools import islice
from typing import Any
from weakref import WeakSet

import torch.distributed

from opdock.errors import FailedPreconditionError
from opdock_io._adapters.callers import callers, calling_loader

_PACKAGES = "lightning.pytorch", "pytorch_lightning"
_LOOPS = tuple(f"{package}.loops.fit_loop" for package in _PACKAGES)
_PASSES_BETWEEN_CYCLES = 1_000_003  # So that no cycle has the pass of a later epoch.
_joined: WeakSet[object] = WeakSet()


def join_fit_loop(dataset: object) -> None:
    """For `len` to call, which Lightning asks of each loader before it reads or restores it."""
    loop, loader = next(callers(*_LOOPS), None), calling_loader()
    if loop is None or getattr(loader, "dataset", None) is not dataset:
        return
    with _known_loop():
        loaders = [] if loop._combined_loader is None else loop._combined_loader.flattened
        for index, each in enumerate(loaders):
            is_of_another_fit = isinstance(each, ResumingLoader) and each.loop is not loop
            if (each.loader if is_of_another_fit else each) is loader:
                loaders[index] = ResumingLoader(loader, loop)
                _joined.add(dataset)


def check_joined(dataset: object) -> None:
    """For a pass to call as it begins, in case a fit has resumed with no `ResumingLoader`."""
    trainer = next((each for each in callers(*_PACKAGES) if hasattr(each, "ckpt_path")), None)
    if not (trainer and trainer.ckpt_path and trainer.training) or dataset in _joined:
        return
    loader = calling_loader()  # None, where a wrapper's generator has put the call off.
    if loader is not None and all(each is not loader for each in _leaves(trainer.train_dataloader)):
        return
    if getattr(loader, "dataset", None) is dataset:
        raise _unknown_loop("it has not let opdock restore the loader")
    warnings.warn(
        "Lightning has resumed, but opdock cannot restore a dataset that another wraps, so records "
        "and orders may repeat. Give fit a DataLoader of what to_torch returned.",
        stacklevel=2,
    )


def _leaves(loaders: Any) -> Iterator[Any]:
    if isinstance(loaders, Mapping | list | tuple):
        for each in loaders.values() if isinstance(loaders, Mapping) else loaders:
            yield from _leaves(each)
    else:
        yield loaders


def _unknown_loop(sign: object) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"This Lightning's loop is not as opdock knows it, so resuming would be wrong: {sign}.",
        remedy="Use Lightning 2.6, or give the loader an IterableDataset that wraps this one.",
    )


@contextmanager
def _known_loop() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError) as error:
        raise _unknown_loop(repr(error)) from error


class ResumingLoader:
    """A loader with states goes straight to its place. Any other reads the pass again to there.

    Beside a longer loader, Lightning goes through this one in several cycles an epoch.
    """

    def __init__(self, loader: Any, loop: Any) -> None:
        self.loader, self.loop, self.dataset = loader, loop, loader.dataset
        self._has_states = hasattr(loader, "state_dict")
        self._is_new = True
        self._saved: Mapping[str, Any] = {}
        self._epoch, self._cycle = self._epochs_done(), 0
        self._ran_out_in: int | None = None  # Lightning's count of epochs at that time.
        self._ranks: list[Any] | None = None  # The states to go on from.
        self._given = 0
        self._starts = {0: self._steps_done()}  # The step of each cycle's first batch.
        self._earlier: dict[int, Any] = {}  # The loader's state after so many batches.

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        with _known_loop():
            if self._is_new:
                self._is_new, self._ranks = False, self._resume()
            elif self._ranks is None:
                if self._given and self._ran_out_in == self._epochs_done():
                    self._starts[self._cycle + 1] = self._starts[self._cycle] + self._given
                    self._cycle += 1
                elif self._cycle or self._steps_done() > self._starts[0]:
                    self._epoch, self._cycle = self._epoch + 1, 0
                    self._starts = {0: self._steps_done()}
                self._given, self._ran_out_in = 0, None
        self._earlier = {self._given: None}
        ranks, self._ranks = self._ranks, None
        return self._batches(ranks)

    @_known_loop()
    def state_dict(self) -> dict[str, Any]:
        """Every rank calls it, and only rank 0 writes it."""
        trainer, epochs = self.loop.trainer, self.loop.epoch_progress.current
        if epochs.ready > epochs.started:  # It would resume as if the last epoch's were of this.
            self.loop.epoch_loop.batch_progress.reset_on_run()
            return {"pass": epochs.processed, "trained": 0}
        cycle, trained, has_more = self._place()
        ranks: list[Any] = [None] * trainer.world_size
        if self._has_states:
            if cycle == self._cycle:
                is_latest = trained == self._given and trained not in self._earlier
                ranks[0] = self.loader.state_dict() if is_latest else self._earlier.get(trained)
            if len(ranks) > 1:
                torch.distributed.all_gather_object(ranks, ranks[0])
        place = {"pass": self._epoch, "cycle": cycle, "trained": trained}
        return place | {"has more": has_more, "ranks": ranks}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._saved = state

    @property
    def _iterator(self) -> Any:
        return self.loader._iterator

    @_iterator.setter
    def _iterator(self, none: None) -> None:
        """How Lightning ends the workers after a fit. A checkpoint, or other passes, may follow."""
        if self._has_states and self._iterator is not None:
            self._earlier.setdefault(self._given, self.loader.state_dict())
        self.loader._iterator = none
        self.dataset.passes().unpin(self._epoch + 1)

    def _batches(self, ranks: list[Any] | None) -> Iterator[Any]:
        """It is lazy, since Lightning's clean-up hides an error from `iter`."""
        trainer = self.loop.trainer
        if ranks and len(ranks) != trainer.world_size:
            raise FailedPreconditionError(
                f"This checkpoint is from within an epoch on {len(ranks)} ranks, and Lightning "
                f"cannot count the rest of that on {trainer.world_size}.",
                remedy="Finish the epoch on as many, or take a checkpoint from the end of one.",
            )
        with _known_loop():
            fetcher = self.loop._data_fetcher
            ahead = getattr(fetcher, "prefetch_batches", 0) if fetcher.length is None else 0
        if ranks and ahead and self._cycle and self._ran_out_in is None:
            # The epoch ends once Lightning has seen each loader run out, as this one had.
            self._ranks, self._ran_out_in = ranks, self._epochs_done()
            return
        state = ranks[trainer.global_rank] if ranks and self._has_states else None
        self._earlier[self._given] = state
        self.dataset.set_epoch((self._epoch + self._cycle * _PASSES_BETWEEN_CYCLES) % (1 << 32))
        if state is not None:
            self.loader.load_state_dict(state)
        for batch in islice(self.loader, self._given if state is None else 0, None):
            self._given += 1
            yield batch
            if self._has_states and ahead:
                self._earlier = {self._given: self.loader.state_dict()}
        self._earlier.setdefault(self._given, None)  # Its state would now begin another pass.
        self._ran_out_in = self._epochs_done()

    def _epochs_done(self) -> int:
        return int(self.loop.epoch_progress.current.processed)

    def _steps_done(self) -> int:
        return int(self.loop.epoch_loop.batch_progress.total.processed)

    def _place(self) -> tuple[int, int, bool]:
        """The cycle and its batches that are trained, and whether one is on its way to a step.

        Steps tell, since Lightning may have read ahead, even into the next cycle.
        """
        step, fetcher = self.loop.epoch_loop.batch_progress.current, self.loop._data_fetcher
        module = self.loop.trainer.lightning_module
        if "dataloader_iter" in signature(module.training_step).parameters:  # It takes any number.
            return self._cycle, max(0, self._given - (step.ready - step.processed)), False
        steps, cycle = self._steps_done(), self._cycle
        while steps < self._starts[cycle]:
            cycle -= 1
        trained = steps - self._starts[cycle]
        if fetcher is not None:
            has_more = fetcher.fetched - len(fetcher.batches) > step.processed
        else:  # The fit is over. If it failed, each loader may have given its part of a step.
            loaders = self.loop._combined_loader.flattened
            ours = [each for each in loaders if isinstance(each, ResumingLoader)]
            has_more = self.loop.trainer.interrupted and all(
                each._starts[each._cycle] + each._given > steps for each in ours
            )
        return cycle, min(trained, self._given) if cycle == self._cycle else trained, has_more

    def _resume(self) -> Any:
        """Moves to the checkpoint's place. Within a pass, it gives the ranks' states there."""
        if not (progress := self._progress()):
            return None
        (epochs, batches), trainer = progress, self.loop.trainer
        step = batches["current"]
        saved = self._saved
        if "trained" not in saved:  # The loader's own state, which is that of rank 0, or nothing.
            own = saved if saved and trainer.world_size == 1 else None
            number, ranks = max(0, epochs["current"]["started"] - 1), [own] * trainer.world_size
            saved = {"pass": number, "trained": step["processed"], "ranks": ranks}
        self._epoch, steps = saved["pass"], batches["total"]["processed"]
        self._starts = {0: steps}
        if not (saved["trained"] or saved.get("cycle")):
            return None
        if (
            batches["is_last_batch"]
            and step["processed"] == step["ready"]
            and not saved.get("has more")
        ):
            self._epoch += 1
            return None
        self._cycle, self._given = saved.get("cycle", 0), saved["trained"]
        self._starts = {self._cycle: steps - self._given}
        return saved["ranks"]

    def _progress(self) -> tuple[Any, Any] | None:
        """Lightning's counts of epochs and of batches, if it is resuming."""
        loop = self.loop
        if loop.restarting:
            return loop.epoch_progress.state_dict(), loop.epoch_loop.batch_progress.state_dict()
        # `estimated_stepping_batches` starts the loader before the checkpoint has been restored.
        if not (checkpoint := loop.trainer._checkpoint_connector._loaded_checkpoint).get("loops"):
            return None
        saved = checkpoint["loops"]["fit_loop"]
        if states := saved["state_dict"].get("combined_loader"):
            stateful = [x for x in loop._combined_loader.flattened if hasattr(x, "state_dict")]
            self._saved = states[stateful.index(self)]
        return saved["epoch_progress"], saved["epoch_loop.batch_progress"]
