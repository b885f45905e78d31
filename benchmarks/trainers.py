"""What the training benchmarks share: a pretraining job, and the same model and batches under transformers' Trainer."""

import json
import tempfile
import time
from collections.abc import Callable
from itertools import batched
from pathlib import Path

import torch

from corpusmill.corpus.config.overrides import apply_overrides
from corpusmill.corpus.manifest import load_manifest
from corpusmill.corpus.storage.directories import open_directory
from corpusmill.trainer.config.validation import parse_settings
from corpusmill.trainer.dataset import IGNORED
from corpusmill.trainer.engine.optimizers import compute_learning_rate
from corpusmill.trainer.families import load_family
from corpusmill.trainer.pretraining.job import PretrainingJob
from corpusmill.trainer.runtime.hardware import has_bf16, select_device

QUICK_VALIDATION = ["validations=1", "validation_tokens=2048"]


def read_metrics(run: Path) -> list[dict]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def build_job(name: str, corpus: str, overrides: list[str], size: str = "tiny") -> PretrainingJob:
    family, directory = load_family(name), open_directory(corpus)
    settings = parse_settings(apply_overrides({}, overrides), family.get_size_settings(size))
    return PretrainingJob(family, directory, Path(), family.objective.fit_settings(settings, load_manifest(directory)))


def build_hf_model(job: PretrainingJob) -> torch.nn.Module:
    import transformers

    model_config = job.settings.model
    common = {
        "vocab_size": job.corpus.vocabulary.size,
        "num_hidden_layers": model_config.layers,
        "hidden_size": model_config.width,
        "num_attention_heads": model_config.heads,
        "max_position_embeddings": model_config.length,
        "initializer_range": model_config.initial_std,
        "use_cache": False,
    }
    if job.family.name == "gpt2":
        dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), model_config.dropout)
        ends = dict.fromkeys(("bos_token_id", "eos_token_id"), job.corpus.vocabulary.special_ids["eos"])
        config = transformers.GPT2Config(activation_function="gelu_pytorch_tanh", **common, **dropouts, **ends)
        return transformers.GPT2LMHeadModel(config)
    if job.family.name == "llama":
        config = transformers.LlamaConfig(
            intermediate_size=model_config.feed_forward,
            num_key_value_heads=model_config.key_value_head_count,
            tie_word_embeddings=model_config.tied_head,
            **common,
        )
        return transformers.LlamaForCausalLM(config)
    dropouts = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), model_config.dropout)
    config = transformers.BertConfig(
        hidden_act="gelu_pytorch_tanh", intermediate_size=4 * model_config.width, **common, **dropouts
    )
    return transformers.BertForPreTraining(config)


def to_hf_batch(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    if "target_positions" not in batch:
        return {"input_ids": batch["inputs"], "labels": batch["targets"], "shift_labels": batch["targets"]}
    labels = torch.full_like(batch["inputs"], IGNORED).scatter_(1, batch["target_positions"], batch["targets"])
    return {
        "input_ids": batch["inputs"],
        "attention_mask": batch["attention_mask"].long(),
        "token_type_ids": batch["segments"],
        "labels": labels,
        "next_sentence_label": batch["pair"],
    }


def run_hf_trainer(
    job: PretrainingJob, after_step: Callable[[int], None] = lambda _step: None
) -> tuple[torch.nn.Module, list[float]]:
    """Trains with the Trainer at its fastest: bf16 if supported, compiled, a fused optimizer and precomputed
    batches.

    Returns the model, and a timestamp for the start and for each step. `micro_batch_size` must divide `batch_size`,
    or be 0 for no accumulation.
    """
    import transformers

    settings, timestamps = job.settings, []
    micro_batch_rows = list(batched(range(settings.batch_size), settings.micro_batch_size or settings.batch_size))
    batches = [
        to_hf_batch(job.objective.build_batch(job.reader, step, rows))
        for step in range(settings.steps)
        for rows in micro_batch_rows
    ]

    class Batches(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(batches)

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            timestamps.append(time.perf_counter())
            after_step(len(timestamps) - 1)

        on_train_begin = on_step_end

    class Trainer(transformers.Trainer):
        def create_scheduler(self, num_training_steps, optimizer=None):
            def compute_rate_fraction(completed_steps):
                return (
                    compute_learning_rate(settings, min(completed_steps + 1, settings.steps)) / settings.learning_rate
                )

            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer or self.optimizer, compute_rate_fraction)
            return self.lr_scheduler

    transformers.set_seed(settings.seed)
    model, device = build_hf_model(job), select_device()
    with tempfile.TemporaryDirectory() as directory:
        arguments = transformers.TrainingArguments(
            directory,
            max_steps=settings.steps,
            per_device_train_batch_size=1,  # an item is a whole micro-batch
            gradient_accumulation_steps=len(micro_batch_rows),
            learning_rate=settings.learning_rate,
            adam_beta1=settings.beta1,
            adam_beta2=settings.beta2,
            weight_decay=settings.weight_decay,
            max_grad_norm=settings.max_gradient_norm,
            optim="adamw_torch_fused",
            bf16=has_bf16(device),
            torch_compile=settings.compile is not False,
            use_cpu=device.type == "cpu",
            seed=settings.seed,
            remove_unused_columns=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        Trainer(model, arguments, lambda items: items[0], Batches(), callbacks=[Clock()]).train()
    return model, timestamps
