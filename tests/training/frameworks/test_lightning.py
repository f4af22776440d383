"""Lightning in one process: resuming from every hook, and loops that are not as expected."""

import logging
from functools import partial

import lightning
import pytest
import torch
from lightning.pytorch.loops.fit_loop import _FitLoop
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import ChainDataset, DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from opdock import errors

pytestmark = pytest.mark.filterwarnings(
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    "ignore:Your `IterableDataset` has",
    "ignore:'set_vital'",
    "ignore:.*LeafSpec",
)
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Model(lightning.LightningModule):
    """If it `saves`, it does so at every hook of the second epoch."""

    def __init__(self, saves):
        super().__init__()
        self.layer, self.saves, self.seen, self.saved = torch.nn.Linear(1, 1), saves, [], {}

    def training_step(self, batches):
        self.seen.append([batch and batch["id"].tolist() for batch in batches])
        return self.layer(torch.ones(1)).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)

    def save(self, *_):
        if self.saves and self.current_epoch == 1:
            self.saved[name := f"{len(self.saved)}.ckpt"] = len(self.seen)
            self.trainer.save_checkpoint(name)

    on_train_epoch_start = on_train_batch_start = on_train_batch_end = on_train_epoch_end = save

    def on_before_batch_transfer(self, batches, index):
        """The batch has been read, and is not counted yet. An error here leads to a checkpoint."""
        self.save()
        return batches


def fit(loaders, resume=None):
    quiet = {"enable_checkpointing": False, "enable_model_summary": False, "logger": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=1, max_epochs=3, enable_progress_bar=False, **quiet
    )
    trainer.fit(model := Model(resume is None), loaders, ckpt_path=resume)
    return model


@pytest.fixture
def loader(make_dataset, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def make(size=13, kind=StatefulDataLoader, has_length=True):
        counts = {"record_counts": (20, 13, 17, 11)} if has_length else {}
        return kind(make_dataset(batch_size=size, shuffle=True, **counts).to_torch(), None)

    return make


@pytest.mark.parametrize("has_length", [True, False])
@pytest.mark.parametrize(
    ("sizes", "kind"),
    [
        ([13], StatefulDataLoader),
        ([13], DataLoader),
        ([13, 31], StatefulDataLoader),
        ([31, 13], DataLoader),
    ],
)
def test_every_checkpoint_resumes_exactly(loader, sizes, kind, has_length):
    make = partial(loader, kind=kind, has_length=has_length)
    whole = fit(list(map(make, sizes)))
    assert len({str(batch) for step in whole.seen for batch in step}) == 15 * len(sizes)
    for path, done in whole.saved.items():
        assert fit(list(map(make, sizes)), path).seen == whole.seen[done:], path


@pytest.mark.parametrize("has_length", [True, False])
@pytest.mark.parametrize(
    ("sizes", "hook", "steps"),
    [
        ([13], "on_before_batch_transfer", 9),
        ([31, 13], "on_before_batch_transfer", 9),
        ([31, 13], "on_train_epoch_end", 10),
    ],
)
def test_a_fit_that_failed_at_an_epochs_end(loader, monkeypatch, sizes, hook, steps, has_length):
    make, failed = partial(loader, has_length=has_length), []
    whole = fit(list(map(make, sizes)))

    def fail(self, batches=None, index=None):
        if len(self.seen) == steps:
            failed.append(self.trainer)
            raise MemoryError
        return batches

    with monkeypatch.context() as patch:
        patch.setattr(Model, hook, fail)
        with pytest.raises(MemoryError):
            fit(list(map(make, sizes)))
    failed[0].save_checkpoint("failed.ckpt")
    assert fit(list(map(make, sizes)), "failed.ckpt").seen == whole.seen[steps:]


def test_a_loader_that_had_run_out_stays_so(loader):
    def loaders():
        return CombinedLoader([loader(61), loader(21)], "max_size")

    whole = fit(loaders())
    assert fit(loaders(), "6.ckpt").seen == whole.seen[whole.saved["6.ckpt"] :]


def test_a_combined_loader_serves_another_fit(loader):
    whole = fit(loaders := CombinedLoader([loader()]))
    assert fit(loaders, "4.ckpt").seen == whole.seen[whole.saved["4.ckpt"] :]


def test_a_hook_may_look_at_a_batch_of_a_resumed_fit(loader, monkeypatch):
    whole = fit([loader()])
    monkeypatch.setattr(
        Model, "on_train_start", lambda self: next(iter(self.trainer.train_dataloader[0]))
    )
    assert fit([loader()], "4.ckpt").seen == whole.seen[whole.saved["4.ckpt"] :]


def test_passes_after_a_fit_reshuffle(loader):
    fit([batches := loader(61, DataLoader)])
    first, second = ([batch["id"].tolist() for batch in batches] for _ in range(2))
    assert first != second


def refusal(*arguments):
    """Lightning's clean-up fails too, after an error from `iter`."""
    with pytest.raises(RuntimeError) as caught:
        fit(*arguments)
    assert isinstance(caught.value.__context__, errors.FailedPreconditionError)
    return str(caught.value.__context__)


def test_a_loop_that_has_moved_cannot_resume_unnoticed(loader, monkeypatch):
    monkeypatch.setattr("opdock_io._adapters.lightning._LOOPS", ("elsewhere",))
    fit([loader()])
    assert "not let opdock restore" in refusal([loader()], "4.ckpt")


def test_a_private_name_that_has_gone_is_named(loader, monkeypatch):
    def gone(self):
        raise AttributeError("restarting")

    monkeypatch.setattr(_FitLoop, "restarting", property(gone, _FitLoop.restarting.fset))
    monkeypatch.setattr(_FitLoop, "_load_combined_loader_states", lambda self: None)
    assert "restarting" in refusal([loader()])


def test_a_wrapper_is_warned_of_on_resuming(loader):
    def wrapped():
        return [DataLoader(ChainDataset([loader().dataset]), None)]

    fit(wrapped())
    with pytest.warns(UserWarning, match="another wraps"):
        fit(wrapped(), "4.ckpt")
