"""gantrain with one fault built in: FAULT=kind:rank:step. Spawned children import this file too."""

import os
import signal
import time
from pathlib import Path

import torch

from gantrain import cli
from gantrain.loop.callbacks.scoring import Scorer
from gantrain.training.trainer import Trainer

KIND, RANK, STEP = os.environ["FAULT"].split(":")
original_update, original_link = Trainer.update_networks, Path.hardlink_to
original_score = Scorer.on_checkpoint


def update_networks(self, batches):
    self.loss.terms = vars(self).setdefault("original_terms", self.loss.terms)
    if (self.group.rank, self.progress.step) == (int(RANK), int(STEP)):
        if KIND == "raise":
            raise ZeroDivisionError("a planted bug")
        if KIND == "nan until rollback" and not self.progress.rollbacks:
            batches[0].reals.fill_(torch.nan)
        if KIND == "out of memory" and len(batches) == 1:
            self.loss.terms = self.loss.terms._replace(generator=lambda *_: torch.empty(2**58))
        if KIND == "drift":
            next(self.generator.parameters()).data.add_(1e-3)
        if KIND == "wait" and not Path("go on").exists():
            print("waiting", flush=True)
            while not Path("go on").exists():
                time.sleep(0.02)
        if KIND == "die once" and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return original_update(self, batches)


def hardlink_to(self, partial):
    is_the_save = self.name == f"model_{STEP}.safetensors"
    if is_the_save and KIND == "die while saving":
        os.truncate(partial, partial.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
    original_link(self, partial)
    if is_the_save and KIND == "die after saving":
        os.kill(os.getpid(), signal.SIGKILL)


def on_checkpoint(self, run, path):
    if KIND == "score slowly" and run.step == int(STEP):
        time.sleep(run.settings.dist_timeout + 2)
    return original_score(self, run, path)


Trainer.update_networks, Path.hardlink_to, Scorer.on_checkpoint = (
    update_networks,
    hardlink_to,
    on_checkpoint,
)

if __name__ == "__main__":
    cli.main()
