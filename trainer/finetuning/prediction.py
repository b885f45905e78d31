"""`predict`: labels a file or one example with a fine-tuned model."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from corpusmill.corpus.config.settings import wrap_in_list
from corpusmill.corpus.errors import UserError
from corpusmill.trainer.data.input_formats import validate_text
from corpusmill.trainer.finetuning.objective import TaskObjective, group_by_length, restore_item_order
from corpusmill.trainer.finetuning.task_adapter import TaskScore
from corpusmill.trainer.finetuning.tasks import TaskSpec, has_text_pairs, parse_saved_tasks, read_matching_file
from corpusmill.trainer.inference.mixed_precision import enter_inference_mode, is_bf16
from corpusmill.trainer.inference.networks import get_device, load_network, move_batch
from corpusmill.trainer.inference.packing import pack_weights
from corpusmill.trainer.labelled.metrics import split_words
from corpusmill.trainer.labelled.records import TaskExample
from corpusmill.trainer.labelled.tables import TaskRow
from corpusmill.trainer.models import PretrainedModel, open_model
from corpusmill.trainer.models.pretrained import create_input_format
from corpusmill.trainer.nn.transformer import LanguageModel
from corpusmill.trainer.runtime.cpu import retain_heap_memory


@dataclass(frozen=True)
class PredictionResult:
    """The result of `predict`."""

    rows: list[dict[str, Any]]  # in input order: the input columns, `prediction`, and the task type's other keys
    score: TaskScore | None  # None if the input has no labels
    messages: list[str]


def predict(
    model: str | Path | PretrainedModel,
    file: str | Path | None = None,
    *,
    texts: Sequence[str] = (),
    task: str | None = None,
    columns: Mapping[str, str] | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    choice_style: str | None = None,
    precision: str | None = None,
) -> PredictionResult:
    """Labels each row of a file, or one example.

    Args:
        model: A fine-tuned run or its export, a Hugging Face classifier, or an opened model.
        file: A task file. Its rows need no labels.
        texts: In place of `file`: one text, two texts, a question and its passage, or a question and its candidates.
        task: The task's name, if the model has several.
        columns: A column name by role. The default is the training file's columns, or else the standard names.
        format: The file format, if the extension does not imply it.
        encoding: The text encoding of `file`.
        choice_style: How a label denotes the correct choice: "0", "1", "A" or "text".
        precision: "bf16" or "float32". The default is bf16 on CUDA, and otherwise float32.

    Returns:
        The input rows with their predictions, and the score if the file has labels.
    """
    if (file is None) == (not texts):
        raise UserError("give a file to label, or else the text of one example")
    pretrained = open_model(model)
    texts = wrap_in_list(texts)
    tasks = parse_saved_tasks(pretrained.tasks, pretrained.name)
    task_index, messages = _select_task(pretrained, task), []
    if tasks[task_index].kind == "classification" and not tasks[task_index].columns:
        # An imported classifier does not record how many texts it takes, so the input decides.
        is_pair = len(texts) == 2 if file is None else has_text_pairs(file, columns or {}, format, encoding)
        roles = ("text", "text2") if is_pair else ("text",)
        task_type = "entailment" if is_pair else "classification"
        tasks[task_index] = tasks[task_index].replace(kind=task_type, columns={role: role for role in roles})
        messages += [f"{pretrained.name} reads each example as a pair of texts"] * is_pair
    objective = TaskObjective(tasks, create_input_format(pretrained))
    adapter = objective.adapters[task_index]
    if file is None:
        examples = _build_inline_examples(adapter.task, [validate_text(text) for text in texts])
    else:
        task_file = read_matching_file(
            adapter.task, file, columns or {}, format, encoding, labelled=False, choice_style=choice_style
        )
        examples, messages = task_file.examples, messages + task_file.messages
    items = adapter.encode_examples(examples)
    network, heads = _load_network_and_heads(pretrained, objective, precision)
    device, outputs = get_device(network), []
    groups = group_by_length(items, pretrained.shape, device)
    with enter_inference_mode(network), retain_heap_memory(device) as trim_heap:
        for group in tqdm(groups, unit="batch", file=sys.stderr, disable=None, leave=False, delay=1):
            batch = objective.build_batch(task_index, [items[index] for index in group])
            outputs.append(heads[task_index](network, move_batch(batch, network))[0])
            trim_heap()
    item_outputs = restore_item_order(groups, [output.cpu() for output in outputs])
    predictions = adapter.decode_predictions(examples, items, item_outputs)
    rows = list(map(_merge_columns, (example.row.values for example in examples), predictions))
    messages += adapter.list_messages(examples, items)
    return PredictionResult(rows, adapter.score_predictions(examples, predictions), messages)


def _select_task(model: PretrainedModel, name: str | None) -> int:
    names = [task["name"] for task in model.tasks]
    if not names:
        raise UserError(f"{model.name} has not been fine-tuned; run `corpusmill finetune {model.name} --train FILE`")
    if name is None and len(names) > 1:
        raise UserError(f"{model.name} has several tasks; give --task one of {', '.join(names)}")
    return 0 if name is None else model.get_task_index(name)


def _load_network_and_heads(
    model: PretrainedModel, objective: TaskObjective, precision: str | None
) -> tuple[LanguageModel, nn.ModuleList]:
    network = load_network(model, precision)
    with torch.random.fork_rng(devices=[]):
        heads = objective.build_heads(network)
    try:
        heads.load_state_dict(model.read_head_weights())
    except RuntimeError:
        raise UserError(f"the weights of {model.name} do not fit the tasks that it lists; copy it again") from None
    if not is_bf16(network):
        pack_weights(network)  # after building the heads, which copy the pooler's weights
    return network, heads.to(get_device(network)).eval()


def _build_inline_examples(task: TaskSpec, texts: list[str]) -> list[TaskExample]:
    def build_example(**parts: Any) -> TaskExample:
        return TaskExample(TaskRow("the text", parts), **parts)

    first, *other_texts = (text.strip() for text in texts)
    if task.kind == "choice" and len(other_texts) > 1:
        return [build_example(text=first, choices=tuple(other_texts))]
    if task.kind == "ranking" and other_texts:
        return [build_example(text=first, text2=passage) for passage in other_texts]
    if task.kind == "span" and len(other_texts) == 1:
        return [build_example(question=first, context=other_texts[0])]
    if task.is_pair and len(other_texts) == 1:
        return [build_example(text=first, text2=other_texts[0])]
    expected = {
        "choice": "a question and two or more choices",
        "ranking": "a query and its passages",
        "span": "a question and its passage",
    }.get(task.kind, "two texts" if task.is_pair else None)
    if expected:
        raise UserError(f"{task.name} takes a file, or {expected}, each in quotes")
    return [
        build_example(tokens=tuple(split_words(text))) if task.kind == "tagging" else build_example(text=text)
        for text in texts
    ]


def _merge_columns(input_values: Mapping[str, Any], prediction: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the input columns and the predicted ones. A conflicting input column is renamed input_NAME."""
    # A CoNLL row repeats its tokens and tags as column1, column2 and so on; those copies are omitted.
    lists = [input_values[name] for name in ("tokens", "tags") if isinstance(input_values.get(name), list)]
    merged = {
        f"input_{name}" if name in prediction and name != "tokens" else name: value
        for name, value in input_values.items()
        if name in ("tokens", "tags") or not any(value is column for column in lists)
    }
    return merged | dict(prediction)
