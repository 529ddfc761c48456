"""The recipes for Lightning, Accelerate and the Hugging Face Trainer. Each records the rows of its steps."""

import json
import os
from pathlib import Path

import lightning
import torch
import transformers
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader

import feedline as fl

dataset, found = fl.open("data"), {}


def make_loader():
    return fl.Loader(dataset, 8, shuffle=True, output="torch")


class Model(lightning.LightningModule):
    def __init__(self, name):
        super().__init__()
        self.linear, self.seen = torch.nn.Linear(3, 1), found.setdefault(name, [])

    def forward(self, id, x, y):
        self.seen.append(id.tolist())
        return {"loss": torch.nn.functional.mse_loss(self.linear(x), y)}

    def training_step(self, batch):
        return self(**batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def fit_with_lightning(name, checkpoint=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(name, "{step}", every_n_train_steps=1, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=3, callbacks=saver, **quiet
    )
    trainer.fit(Model(name), make_loader(), ckpt_path=checkpoint)


fit_with_lightning("lightning")
for step in (3, 6, 7, 8, 14):
    fit_with_lightning(f"lightning from {step}", f"lightning/step={step}.ckpt")

accelerator = Accelerator(cpu=True)
model, loader = accelerator.prepare(Model("accelerate"), make_loader())
accelerator.register_for_checkpointing(loader)
for _ in range(3):
    for batch in loader:
        accelerator.backward(model(**batch)["loss"])
        if len(found["accelerate"]) == 9:
            accelerator.save_state("accelerate")
accelerator.wait_for_everyone()
accelerator.load_state("accelerate")
found["accelerate from 9"] = [batch["id"].tolist() for _ in range(2) for batch in loader]
try:
    next(iter(prepare_data_loader(torch.utils.data.DataLoader(make_loader()), dispatch_batches=False)))
except fl.FeedlineError as error:
    found["sharded twice"] = str(error)


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return fl.Loader(self.train_dataset, self.args.train_batch_size, shuffle=True, output="torch")

    def get_resumed_dataloader(self, loader, steps):
        loader.set_epoch(int(self.state.epoch), steps)
        return loader


def fit_with_trainer(name, kind, checkpoint=None, **options):
    arguments = transformers.TrainingArguments(
        name,
        per_device_train_batch_size=8,
        num_train_epochs=3,
        save_steps=1,
        use_cpu=True,
        ddp_backend="gloo",
        remove_unused_columns=False,
        disable_tqdm=True,
        report_to=[],
    )
    kind(Model(name), arguments, train_dataset=dataset, **options).train(checkpoint)


fit_with_trainer("trainer", Trainer)
for step in (6, 7, 9):
    fit_with_trainer(f"trainer from {step}", Trainer, f"trainer/checkpoint-{step}")
fit_with_trainer("stock trainer", transformers.Trainer, data_collator=fl.collate)

Path(f"{os.environ['RANK']}.json").write_text(json.dumps(found))
