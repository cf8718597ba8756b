"""Counts false alarms in healthy training under Hugging Face's Trainer, Lightning and accelerate.

python benchmarks/models/stacks.py
"""

import os
import subprocess
import sys
import tempfile

VARIANTS = ("float32", "bfloat16", "accumulation and clipping", "loader workers", "two ranks")


def model_and_data():
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2)
    rows = [(torch.arange(12) * (row % 5 + 1) + row) % 64 for row in range(32)]
    mask = lambda row: (torch.arange(12) < 8 + row % 5).long()  # noqa: E731
    data = [{"input_ids": ids, "attention_mask": mask(row), "labels": ids} for row, ids in enumerate(rows)]
    return transformers.GPT2LMHeadModel(config), data


def with_trainer(variant):
    import transformers

    model, data = model_and_data()
    arguments = transformers.TrainingArguments(
        "out",
        use_cpu=True,
        bf16=variant == "bfloat16",
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2 if "accumulation" in variant else 1,
        gradient_checkpointing="accumulation" in variant,
        dataloader_num_workers=int(variant == "loader workers"),
        num_train_epochs=1,
        logging_steps=2,
        eval_strategy="epoch",
        report_to=[],
    )
    transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:8]).train()


def with_lightning(variant):
    import lightning
    import torch

    class Task(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, batch, _):
            return self.model(**batch).loss

        def validation_step(self, batch, _):
            self.log("loss", self.model(**batch).loss, sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 1e-3)

    model, data = model_and_data()
    loader = torch.utils.data.DataLoader(data, 4, num_workers=int(variant == "loader workers"))
    callbacks = lightning.pytorch.callbacks
    lightning.Trainer(
        accelerator="cpu",
        devices=2 if variant == "two ranks" else 1,
        precision="bf16-mixed" if variant == "bfloat16" else "32-true",
        accumulate_grad_batches=2 if "accumulation" in variant else 1,
        gradient_clip_val=1.0 if "clipping" in variant else None,
        max_epochs=1,
        callbacks=[callbacks.ModelCheckpoint(monitor="loss"), callbacks.EarlyStopping("loss")],
    ).fit(Task(model), loader, loader)


def with_accelerate(variant):
    import accelerate
    import torch

    model, data = model_and_data()
    accelerator = accelerate.Accelerator(
        cpu=True,
        mixed_precision="bf16" if variant == "bfloat16" else "no",
        gradient_accumulation_steps=2 if "accumulation" in variant else 1,
    )
    loader = torch.utils.data.DataLoader(data, 4, num_workers=int(variant == "loader workers"))
    model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-3), loader)
    for batch in loader:
        with accelerator.accumulate(model):
            loss = model(**batch).loss
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.print(accelerator.gather(loss).mean().item())
    accelerator.save_state("out")


STACKS = {"Trainer": with_trainer, "Lightning": with_lightning, "accelerate": with_accelerate}


def command(stack, variant):
    job = [os.path.abspath(__file__), stack, variant]
    if variant != "two ranks" or stack == "Lightning":  # which starts its ranks itself
        return [sys.executable, *job]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        *job,
    ]


def main():
    import opfinder

    alarms = 0
    for stack in STACKS:
        for variant in VARIANTS:
            program, *arguments = command(stack, variant)
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                run = opfinder.run_script(program, arguments, form="command", output=subprocess.DEVNULL)
                os.chdir(os.path.dirname(folder))
            alarms += bool(run.problems)
            outcome = f"FALSE ALARM\n{run.report()}" if run.problems else "passes"
            print(
                f"{stack}, {variant}: {run.calls:,} calls in {len(run.processes)} processes, {outcome}",
                flush=True,
            )
    print(f"{alarms} false alarms in {len(STACKS) * len(VARIANTS)} healthy runs")


if __name__ == "__main__":
    STACKS[sys.argv[1]](sys.argv[2]) if sys.argv[1:] else main()
