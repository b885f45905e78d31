"""Evaluates a model on a file or on named benchmarks."""

from pathlib import Path
from typing import Any

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.suites.registry import is_task_name, resolve_tasks
from corpusmill.trainer.evaluation import defaults, methods, questions
from corpusmill.trainer.evaluation.documents import measure_documents, read_documents
from corpusmill.trainer.evaluation.eval_sets import load_task
from corpusmill.trainer.evaluation.evaluated_model import EvaluatedModel
from corpusmill.trainer.evaluation.files import find_training_split, read_eval_file, select_method
from corpusmill.trainer.evaluation.prompts import SHOT_SEPARATOR, EvalQuestion, PromptBuilder
from corpusmill.trainer.evaluation.results import EvaluationResult
from corpusmill.trainer.evaluation.settings import EvalSettings
from corpusmill.trainer.evaluation.suites import evaluate_tasks
from corpusmill.trainer.evaluation.templates import PromptTemplate
from corpusmill.trainer.inference.capabilities import check_capability
from corpusmill.trainer.labelled.examples import TaskFile
from corpusmill.trainer.models import PretrainedModel, open_model
from corpusmill.trainer.runtime.progress import print_message

MAX_ANSWER_TOKENS = 512


def evaluate(model: str | Path | PretrainedModel, file: str | Path | None = None, **options: Any) -> EvaluationResult:
    """Evaluates a language model on named benchmarks or on a file: by ranking choices, generating or scoring text.

    Args:
        model: A run, a checkpoint, an export, a Hugging Face directory or name, or an opened model.
        file: A task file or a text file, or a directory or glob pattern of them. Leave it out with `suite`.
        **options: The fields of `EvalSettings`, which are the options of `corpusmill eval`: `suite` (one or several
            suites, tasks or task definitions, such as "core" or ["piqa", "mine.yaml"]), `task_data`, `task`, `shots`,
            `train`, `instruction`, `template`, `label_words`, `normalize`, `answer_cue`, `max_tokens`, `stop`,
            `limit`, `seed`, `language`, `precision`, `columns`, `format`, `encoding` and `choice_style`.

    Returns:
        Each metric with its standard error, and a record for each example. For a suite, `tasks` has each task's.
    """
    # A benchmark's name is also accepted as the task, or in place of the file.
    if file is None and options.get("task") and not options.get("suite"):
        options |= {"suite": options["task"], "task": None}
    settings = EvalSettings.from_options(options)
    if file is not None and is_task_name(file):
        file, settings = None, settings.model_copy(update={"suite": (*settings.suite, file)})
    if (file is None) == (not settings.suite):
        raise UserError("give either a FILE or --suite, as in --suite core")
    return _evaluate_suite(model, settings) if file is None else _evaluate_file(model, file, settings)


def _evaluate_suite(model: str | Path | PretrainedModel, settings: EvalSettings) -> EvaluationResult:
    if unused := settings.list_file_options():
        raise UserError(
            f"--{unused[0].replace('_', '-')} applies only to a FILE: a named task has its own prompt and metrics. "
            "Leave it out, or write a task definition"
        )
    tasks = resolve_tasks(settings.suite)
    has_generation = any(task.definition.method == "generation" for task in tasks)
    evaluated_model = _open_evaluated_model(model, "generate" if has_generation else "score", settings)
    explicit_options = settings.model_dump(include={"shots", "seed"} & settings.model_fields_set)
    eval_sets = [load_task(task, settings.task_data, settings.limit, **explicit_options) for task in tasks]
    result = evaluate_tasks(evaluated_model, eval_sets)
    for name, task_result in result.tasks.items():
        if count := task_result.metadata["prompts_cut"]:
            print_message(f"warning: {name}: truncated the start of {count:,} of its prompts, to fit the context")
    result.metadata["model"] = evaluated_model.model.name
    return result


def _open_evaluated_model(
    model: str | Path | PretrainedModel, capability: str, settings: EvalSettings
) -> EvaluatedModel:
    model = open_model(model)
    if model.tasks:
        print_message(
            f"`eval` does not use the fine-tuned heads of {model.name}; `predict` scores those on a labelled file"
        )
    check_capability(model, capability, "eval")
    return EvaluatedModel(model, settings.precision, language=settings.language)


def _evaluate_file(model: str | Path | PretrainedModel, file: str | Path, settings: EvalSettings) -> EvaluationResult:
    task = read_eval_file(file, settings, settings.task)
    method = select_method(task, settings)
    if unused := settings.list_unused_options(method):  # the inferred task is not the one that the user meant
        raise UserError(
            f"{task.name} is measured by {method}, where --{unused[0].replace('_', '-')} has no effect; "
            "leave it out, or name the --task or the columns"
        )
    evaluated_model = _open_evaluated_model(model, "generate" if method == "generation" else "score", settings)
    if method == "perplexity":
        metrics, examples = measure_documents(read_documents(task, settings.encoding, settings.limit), evaluated_model)
        metadata = {name: sum(example[name] for example in examples) for name in ("tokens", "bytes")}
        result = EvaluationResult(method, metrics, examples, metadata)
    else:
        result = _evaluate_questions(method, task, evaluated_model, settings)
    result.metadata |= {"model": evaluated_model.model.name, "file": task.name}
    return result


def _evaluate_questions(
    method: str, task: TaskFile, evaluated_model: EvaluatedModel, settings: EvalSettings
) -> EvaluationResult:
    shots_file = settings.train or (settings.shots and find_training_split(task.name))
    tasks = [task, read_eval_file(shots_file, settings, task.kind)] if shots_file else [task]
    if settings.train and not settings.shots:
        print_message(f"warning: no examples from {settings.train} are shown; say how many with --shots")
    metadata: dict[str, Any] = {"shots": settings.shots}
    if settings.shots:
        metadata["shots_file"] = tasks[-1].name
    if method == "last-word":
        questions_by_file = [
            questions.build_last_word_questions(task_file, settings.columns.get("answers")) for task_file in tasks
        ]
    else:
        tasks = tasks if settings.template else list(map(defaults.join_copa_sentences, tasks))
        words = _select_label_words(tasks, evaluated_model, settings)
        template = PromptTemplate(settings.template or defaults.build_default_template(tasks[0], words), tasks[0])
        questions_by_file = [questions.build_questions(task_file, template, words) for task_file in tasks]
        metadata |= {"template": template.source} | ({"label_words": words} if words else {})
    builder = PromptBuilder(evaluated_model, questions_by_file[-1], settings.shots, settings.instruction, settings.seed)
    queries = questions_by_file[0][: settings.limit]
    if method == "last-word":
        metrics, examples = methods.predict_last_words(queries, builder)
    elif method == "choice":
        metadata["normalize"] = settings.normalize
        answer_prefix = settings.answer_cue or template.answer_prefix
        metrics, examples = methods.rank_choices(queries, builder, settings.normalize, answer_prefix)
    else:
        metadata["max_tokens"] = settings.max_tokens or _compute_max_answer_tokens(
            questions_by_file[0], evaluated_model
        )
        default_stop = [SHOT_SEPARATOR if methods.has_worked_answers(queries) else "\n"]
        stop = default_stop if settings.stop is None else settings.stop
        metrics, examples = methods.generate_answers(queries, builder, metadata["max_tokens"], stop)
    return EvaluationResult(
        method, metrics, examples, metadata | _count_truncations(examples, task, evaluated_model, settings.shots)
    )


def _select_label_words(
    tasks: list[TaskFile], evaluated_model: EvaluatedModel, settings: EvalSettings
) -> dict[str, str]:
    if not tasks[0].labels:
        if settings.label_words:
            raise UserError(f"{tasks[0].name} gives each row its own choices; leave out --label-words")
        return {}
    words = defaults.resolve_label_words(tasks, settings.label_words)
    if len(words) < 2:
        raise UserError(f"{tasks[0].name} has only one label; name all of them with --label-words 0=bad,1=good")
    labels_by_ids: dict[tuple[int, ...], str] = {}
    for label, word in words.items():
        if (other_label := labels_by_ids.setdefault(tuple(evaluated_model.encode(word).ids), label)) != label:
            raise UserError(
                f"the model cannot tell the word for '{other_label}' from that for '{label}'; set --label-words"
            )
    if not settings.shots and not settings.label_words and all(word.isdigit() for word in words.values()):
        print_message(
            "warning: numbers for labels tell the model nothing; give words, as in --label-words 0=bad,1=good"
        )
    return words


def _compute_max_answer_tokens(queries: list[EvalQuestion], evaluated_model: EvaluatedModel) -> int:
    max_length = max(len(evaluated_model.encode(question.answers[0])) for question in queries)
    return min(max(16, 2 * max_length), MAX_ANSWER_TOKENS)


def _count_truncations(
    examples: list[dict[str, Any]], task: TaskFile, evaluated_model: EvaluatedModel, shots: int
) -> dict[str, int]:
    dropped_count = sum(shots - example["shots"] for example in examples)
    truncated_count = sum(example["cut"] for example in examples)
    capacity = evaluated_model.capacity
    if dropped_count:
        print_message(
            f"warning: {dropped_count:,} of {shots * len(examples):,} shots were dropped, to fit {capacity:,} tokens"
        )
    if truncated_count:
        print_message(
            f"warning: {truncated_count:,} prompts exceed {capacity:,} tokens without shots; their start was truncated"
        )
    if task.no_consensus_count:
        print_message(f"{task.no_consensus_count:,} rows without an agreed label were left out")
    return {"shots_dropped": dropped_count, "prompts_cut": truncated_count}
