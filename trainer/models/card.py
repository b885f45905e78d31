"""Renders an export's model card, README.md."""

from collections.abc import Mapping
from typing import Any

from corpusmill import __version__
from corpusmill.trainer.data.input_formats import InputFormat
from corpusmill.trainer.models.pretrained import PretrainedModel
from corpusmill.trainer.models.task_heads import list_label_names

# The `transformers` pipeline for each suffix of a model class's name.
_PIPELINES = {
    "SequenceClassification": "text-classification",
    "TokenClassification": "token-classification",
    "QuestionAnswering": "question-answering",
    "QuestionAnsweringSimple": "question-answering",
    "MultipleChoice": "multiple-choice",
}


def list_usage_warnings(model: PretrainedModel, config: Mapping[str, Any]) -> list[str]:
    """Returns what a user must know to get our results from `transformers`. `config` is the exported config.json."""
    warnings = []
    if config and config["architectures"][0].endswith("TokenClassification") and model.vocabulary.kind != "wordpiece":
        warnings.append(
            "in transformers, pass a sentence as one string: with is_split_into_words=True, "
            "words lose the leading space that they had in training, and get other tokens"
        )
    if len(languages := config.get("lang2id", {})) > 1:
        warnings.append(
            f"unless it is passed `langs`, transformers treats every text as '{list(languages)[config['lang_id']]}'; "
            f"`corpusmill export --language` selects another of {', '.join(languages)}"
        )
    if config.get("model_type") == "roberta" and config["pad_token_id"] > model.shape.length:
        warnings.append(
            f"transformers counts RoBERTa's positions from pad_token_id={config['pad_token_id']}, so its position "
            f"embedding has {config['pad_token_id'] * model.shape.width:,} more parameters, which are never used"
        )
    return warnings


def render_model_card(
    input_format: InputFormat, title: str, parameter_count: int, hf_class: str | None, warnings: list[str]
) -> str:
    """Returns the model card as Markdown. `hf_class` is the class that loads the export in `transformers`, if any."""
    model = input_format.model
    lines = [*_build_front_matter(input_format, hf_class), "", f"# {title}", ""]
    lines += [f"A `{model.family.name}` model, exported by corpusmill {__version__}.", ""]
    lines += [
        "| | |",
        "|---|---|",
        *(f"| {name} | {value} |" for name, value in _build_summary_table(model, parameter_count).items()),
    ]
    lines += ["", "## Use", "", "```sh", f"corpusmill {_build_example_command(input_format)}", "```", ""]
    if hf_class:
        lines += ["```python", f"from transformers import AutoTokenizer, {hf_class}", ""]
        lines += ['tokenizer = AutoTokenizer.from_pretrained("MODEL_DIRECTORY")']
        lines += [f'model = {hf_class}.from_pretrained("MODEL_DIRECTORY")', "```"]
    else:
        lines += ["`transformers` has no class for this model."]
    for warning in warnings:
        lines += ["", f"Note: {warning}."]
    lines += ["", "## Limits", ""]
    lines += ["The model may repeat the text that it was trained on, with that text's errors and biases."]
    lines += ["The licences of that text, and of any model that this one started from, still apply."]
    return "\n".join(lines) + "\n"


def _build_front_matter(input_format: InputFormat, hf_class: str | None) -> list[str]:
    family = input_format.model.family
    lines = [f"library_name: {'transformers' if hf_class else 'corpusmill'}"]
    if hf_class:
        default_pipeline = (
            "text-generation" if input_format.is_causal or family.hf_model_type == "xlnet" else "fill-mask"
        )
        lines.append(f"pipeline_tag: {_PIPELINES.get(hf_class.partition('For')[2], default_pipeline)}")
    return ["---", *lines, f"tags: [corpusmill, {family.name}]", "---"]


def _build_summary_table(model: PretrainedModel, parameter_count: int) -> dict[str, str]:
    metrics = model.history.get("metrics", {})
    rows = {
        "Parameters": f"{parameter_count:,}",
        "Shape": f"{model.shape.layers} layers of width {model.shape.width:,}, and a window of {model.shape.length:,}",
        "Vocabulary": f"{model.vocabulary.size:,} tokens, {model.vocabulary.kind}",
    }
    if "step" in metrics:
        rows["Steps of fine-tuning" if model.tasks else "Steps of pretraining"] = f"{metrics['step']:,}"
    if weights := model.history.get("source_weights"):
        rows["Sources"] = ", ".join(
            f"{name} ({weight / sum(weights.values()):.0%})" for name, weight in weights.items()
        )
    if metrics.get("validation_loss") is not None:
        rows["Validation loss"] = f"{metrics['validation_loss']:.3f}"
    for task in model.tasks:
        rows[f"Task `{task['name']}`"] = task["kind"] + (
            f": {', '.join(list_label_names(task))}" if task["labels"] else ""
        )
    for name, scores in metrics.get("validation", {}).items():
        rows[f"Validation of `{name}`"] = ", ".join(f"{metric} {value:.3f}" for metric, value in scores.items())
    if model.missing:
        rows["Without trained weights"] = ", ".join(model.missing)
    return {name: " ".join(value.replace("|", "\\|").split()) for name, value in rows.items()}


def _build_example_command(input_format: InputFormat) -> str:
    model = input_format.model
    if model.tasks:
        return "predict MODEL_DIRECTORY texts.jsonl"
    for command, text in (("generate", "Once upon a time"), ("fill-mask", "Once upon a [MASK]")):
        if (
            command in input_format.capabilities
            and not input_format.explain_unsupported_action(command)
            and "head" not in model.missing
        ):
            return f'{command} MODEL_DIRECTORY "{text}"'
    return 'embed MODEL_DIRECTORY "Once upon a time"'
