"""Adapters that make a step of the user's function, class or `Step` subclass, named as `module:name`."""

import annotationlib
import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import orjson
import pyarrow as pa
from pydantic import InstanceOf, JsonValue

from corpusmill.corpus.config.settings import Files, Settings
from corpusmill.corpus.errors import UserError
from corpusmill.corpus.filters.user_code import UserCode, describe_exception, find_user_code, import_object
from corpusmill.corpus.manifest import StepRecord
from corpusmill.corpus.redaction.credentials import redact_arguments
from corpusmill.pipelines.core.parts import Part
from corpusmill.pipelines.core.step import BatchStep, Step, StepContext, StepStages, TextMatcher
from corpusmill.pipelines.core.step_columns import StepResult
from corpusmill.pipelines.core.tasks import Stage, Task, sort_stages
from corpusmill.pipelines.core.workspace import Workspace


class _DataFiles(Settings):
    """The one argument of a user's step that the build reads: the files whose changes invalidate its tasks."""

    data_files: Files = ()


def load_user_step(import_path: str, arguments: dict[str, Any], base_directory: Path) -> Step:
    """Imports `import_path` and checks `arguments` against it, so that a mistake shows before the build starts."""
    context = {"base": base_directory}
    data_files = _DataFiles.model_validate({"data_files": arguments.get("data_files", ())}, context=context).data_files
    code = replace(find_user_code(import_path, base_directory), data_files=data_files)
    target, step_arguments = import_object(code), _remove_data_files(arguments)
    if inspect.isclass(target) and issubclass(target, Step):
        if inspect.isabstract(target):
            raise UserError(f"{import_path} must define {', '.join(sorted(target.__abstractmethods__))}")
        step = target.model_validate(step_arguments, context=context)
        return SubclassStep(importer=_Importer(code), step=step, arguments=arguments)
    if inspect.isclass(target) and not any("__call__" in vars(base) for base in target.__mro__):
        raise UserError(f"{import_path} must define __call__(self, documents), or subclass Step")
    try:
        # Annotations stay unevaluated: they may name what is imported only under TYPE_CHECKING.
        signature = inspect.signature(target, annotation_format=annotationlib.Format.STRING)
        signature.bind(*(() if inspect.isclass(target) else (None,)), **step_arguments)
    except (TypeError, ValueError) as error:
        raise UserError(f"{import_path} does not accept the arguments in the recipe: {error}") from None
    return CallableStep(code=code, arguments=arguments)


def _remove_data_files(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if key != "data_files"}


class CallableStep(BatchStep):
    """A user's function of a table of documents, or a class whose instances are such functions."""

    code: UserCode
    arguments: dict[str, JsonValue]

    def get_name(self) -> str:
        """Returns the import path."""
        return self.code.import_path

    def dump_settings(self) -> dict[str, Any]:
        """Returns the arguments, with credentials redacted."""
        return redact_arguments(self.arguments)

    def process_batch(self, documents: pa.Table) -> StepResult:
        """Calls the user's code, and converts its exceptions to UserError."""
        try:
            return _load_callable(self.code, orjson.dumps(_remove_data_files(self.arguments)))(documents)
        except (Exception, SystemExit) as error:  # sys.exit(0) would end the build as if it had succeeded
            raise UserError(
                f"{self.code.import_path} failed on the {len(documents):,} documents from id {documents['id'][0]}: "
                f"{describe_exception(error)}"
            ) from error


@functools.cache
def _load_callable(code: UserCode, arguments_json: bytes) -> Callable[[pa.Table], StepResult]:
    """Returns the user's function with its arguments bound. The cache instantiates a class once in each process."""
    target, arguments = import_object(code), orjson.loads(arguments_json)
    return cast(Any, target)(**arguments) if inspect.isclass(target) else partial(target, **arguments)


@dataclass(frozen=True)
class _Importer:
    """Imports the user's module when it is unpickled, so that objects later in the same pickle can refer to it."""

    code: UserCode

    def __reduce__(self) -> tuple[Any, ...]:
        return _import_code, (self.code,)


def _import_code(code: UserCode) -> _Importer:
    import_object(code)
    return _Importer(code)


@dataclass(frozen=True)
class _UserTask[Result](Task[Result]):
    """A task whose function or arguments may be defined in the user's module."""

    importer: _Importer

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_user_task, (self.importer, Task(self.size, self.function, self.args, self.kwargs))


def _create_user_task[Result](importer: _Importer, task: Task[Result]) -> _UserTask[Result]:
    return _UserTask(task.size, task.function, task.args, task.kwargs, importer)


def _plan_user_tasks(
    importer: _Importer, plan: Callable[..., Iterable[Task[Any]]], *results: list[Any]
) -> Iterator[Task[Any]]:
    for task in plan(*results):
        result_type = typing.get_type_hints(task.function).get("return")
        # A worker unpickles results before it has imported the user's module.
        if result_type is None or any(f"{module.name}." in repr(result_type) for module in importer.code.modules):
            raise UserError(
                f"{importer.code.import_path}: annotate the result of {task.function.__name__} "
                "with a JSON type such as dict[str, int], or with Part or StepReport"
            )
        yield _create_user_task(importer, task)


class SubclassStep(Step):
    """A user's subclass of `Step`, with the source code that workers need to unpickle it and its tasks."""

    importer: InstanceOf[_Importer]  # it must be pickled before `step`
    step: InstanceOf[Step]
    arguments: dict[str, JsonValue]

    def create_stages(self, parts: Stage[Part], context: StepContext) -> StepStages:
        """Returns the subclass's stages, with the user's code in their tasks and in their keys."""
        stages = vars(self.step.create_stages(parts, context))
        wrapped = {stage: stage for stage in sort_stages(parts)}
        for stage in sort_stages(*filter(None, stages.values())):
            if stage not in wrapped:
                plan = partial(_plan_user_tasks, self.importer, stage.plan)
                needs = tuple(wrapped[needed] for needed in stage.needs)
                wrapped[stage] = replace(stage, plan=plan, needs=needs, user_code=(self.importer.code,))
        return StepStages(**{role: stage and wrapped[stage] for role, stage in stages.items()})

    def get_name(self) -> str:
        """Returns the import path."""
        return self.importer.code.import_path

    def dump_settings(self) -> dict[str, Any]:
        """Returns the arguments, with credentials redacted."""
        return redact_arguments(self.arguments)

    def get_named_sources(self) -> dict[str, tuple[str, ...]]:
        """Delegates to the subclass."""
        return self.step.get_named_sources()

    def resolve_defaults(self, web_sources: tuple[str, ...]) -> Self:
        """Delegates to the subclass."""
        return self.model_copy(update={"step": self.step.resolve_defaults(web_sources)})

    def create_record(self, context: StepContext) -> StepRecord:
        """Returns the subclass's record, named by the import path."""
        return replace(self.step.create_record(context), name=self.get_name())

    def load_text_matcher(self, work: Workspace, index: Any) -> TextMatcher:
        """Delegates to the subclass."""
        return self.step.load_text_matcher(work, index)

    def adapt_to_dry_run(self, sampled_shares: Mapping[str, float]) -> Step | None:
        """Delegates to the subclass."""
        step = self.step.adapt_to_dry_run(sampled_shares)
        return step and self.model_copy(update={"step": step})

    def list_dry_run_notes(self, is_partial: bool) -> list[str]:
        """Delegates to the subclass."""
        return self.step.list_dry_run_notes(is_partial)
