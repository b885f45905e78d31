"""`eval`, against the same log-probabilities from `transformers` in padded batches of like lengths."""

import json
from functools import partial
from pathlib import Path

from processes import CORPUSMILL, measure_command

from rows.harness import BenchmarkRow, Call
from rows.inference import load_peer_model
from rows.models import GPT2, load_model

BATCH_ROWS = 8


def prepare_evaluation(limit, file, options):
    from corpusmill.trainer.evaluation.evaluating import evaluate

    return lambda: evaluate(load_model(GPT2), file, limit=limit, **options)


def prepare_transformers(limit, prompts):
    """Scores corpusmill's prompts. Each choice is one sequence, and logits are computed only for the last positions."""
    import torch

    examples = map(json.loads, Path(prompts).read_bytes().splitlines()[:limit])
    model, tokenizer = load_peer_model(GPT2, "AutoModelForCausalLM")
    pairs = [
        (example["prompt"], f" {continuation}")
        for example in examples
        for continuation in example.get("choices", [example["answer"]])
    ]
    pairs.sort(key=lambda pair: len(pair[0]))

    @torch.inference_mode()
    def score_batches():
        for batch in (pairs[start : start + BATCH_ROWS] for start in range(0, len(pairs), BATCH_ROWS)):
            rows = tokenizer(list(map("".join, batch)), padding=True, return_tensors="pt").to(model.device)
            target_length = max(len(tokenizer(continuation).input_ids) for _, continuation in batch)
            positions = (rows.attention_mask.cumsum(1) - 1).clamp(min=0)
            logits = model(**rows, position_ids=positions, logits_to_keep=target_length + 1, use_cache=False).logits
            logits[:, :-1].log_softmax(2).gather(2, rows.input_ids[:, -target_length:, None]).cpu()

    return score_batches


def list_rows(context):
    for name, file, options, limit in (
        ("eval, LAMBADA", "lambada/test.jsonl", {"task": "last-word"}, 100),
        ("eval --suite piqa", None, {"suite": "piqa", "task_data": context.data / "tasks"}, 100),
        ("eval, COPA with 8 shots", "copa/test.jsonl", {"shots": 8}, 30),
    ):
        file, prompts = file and context.data / "tasks" / file, context.scratch / f"{name}.jsonl"
        yield BenchmarkRow(
            name,
            inputs=partial(_write_inputs, max(5, int(limit * context.scale)), file, options, prompts),
            subject=Call(prepare_evaluation, file, options),
            peers={"transformers": Call(prepare_transformers, prompts)},
        )


def _write_inputs(limit, file, options, prompts):
    """Writes corpusmill's prompts for the peer, and returns the example counts to time."""
    flags = [
        f"--{name.replace('_', '-')}={value}" for name, value in {**options, "limit": limit, "output": prompts}.items()
    ]
    measure_command(*CORPUSMILL, "eval", GPT2, *filter(None, [file]), *flags)
    return {f"{count} examples": count for count in (4, limit)}
