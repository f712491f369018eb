"""A Trainer of a tiny model with dropout, as a trainable and as a script.

Each step is noted in `steps`, and the final weights in `weights`, in the folder `config["notes"]`.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import torch
import transformers
from killing import kill_driver
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.models.bert.modeling_bert import BertConfig, BertForSequenceClassification

import steadytune as tune
from steadytune.integration.transformers import TuneReportCheckpointCallback

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
ARGUMENTS = {
    "max_steps": 7,  # which ends within the second epoch
    "per_device_train_batch_size": 2,
    "eval_strategy": "steps",
    "eval_steps": 2,
    "learning_rate": 0.01,
    "use_cpu": True,
    "disable_tqdm": True,
    "report_to": "none",
}
SCORES = {2: 5, 4: 4, 6: 3, 7: 2}  # by step, so that the first model is the best


class Watch(TrainerCallback):
    """Notes the steps, adds a file to each checkpoint, and interrupts the trial once."""

    def __init__(self, config):
        self.config = config
        self.notes = Path(config["notes"])

    def on_step_end(self, args, state, control, **kwargs):
        if state.is_world_process_zero:
            with open(self.notes / "steps", "a") as file:
                print(state.global_step, file=file)
            self.interrupt(state.global_step)
        if self.config.get("leave_at") == state.global_step:
            control.should_training_stop = True

    def on_save(self, args, state, control, **kwargs):
        Path(args.output_dir, f"checkpoint-{state.global_step}", "extra").touch()

    def interrupt(self, moment):
        if self.config.get("kill_at") == moment:
            kill_driver(self.notes, self.config["driver"])
        if self.config.get("crash_at") == moment and not (self.notes / "crashed").exists():
            (self.notes / "crashed").touch()
            os._exit(1)


def train(config):
    watch = Watch(config)
    watch.notes.mkdir(exist_ok=True)
    torch.set_num_threads(1)  # as in a trial of one CPU. More threads round differently
    transformers.set_seed(0)
    tokens = torch.randint(10, (10, 4))
    data = [{"input_ids": row, "labels": row[0] % 2} for row in tokens]
    stopping = [EarlyStoppingCallback(config["patience"])] if "patience" in config else []
    arguments = {"output_dir": str(watch.notes / "out"), **ARGUMENTS, **config.get("args", {})}
    trainer = Trainer(
        BertForSequenceClassification(BertConfig(vocab_size=10, **SIZES)),
        TrainingArguments(**arguments),
        train_dataset=data,
        eval_dataset={"a": data[:2], "b": data[2:4]} if config.get("datasets") else data[:2],
        compute_metrics=lambda _: {"score": SCORES.get(trainer.state.global_step, 0)},
        callbacks=[TuneReportCheckpointCallback(config.get("metrics")), watch, *stopping],
    )
    if config.get("evaluates"):
        trainer.evaluate()
    checkpoint = tune.get_checkpoint() if tune.get_context().get_trial_id() else None
    is_read = checkpoint and not config.get("forgets")
    with checkpoint.as_directory() if is_read else contextlib.nullcontext() as folder:
        trainer.train(resume_from_checkpoint=folder)
    watch.interrupt("trained")
    if config.get("evaluates"):
        trainer.evaluate()
        watch.interrupt("evaluated")
    if trainer.is_world_process_zero():
        weights = torch.cat([each.detach().flatten() for each in trainer.model.parameters()])
        (watch.notes / "weights").write_text(hashlib.sha256(weights.numpy()).hexdigest())
    return trainer


if __name__ == "__main__":
    train(tune.get_context().get_config())
