"""Converts a recipe to its stages, in running order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from corpusmill.corpus.annotations.settings import AnnotationSettings
from corpusmill.corpus.manifest import StepRecord
from corpusmill.pipelines.core.base_corpus import BaseCorpus
from corpusmill.pipelines.core.listing import FilesBySource
from corpusmill.pipelines.core.outputs import DocumentFile, DocumentFileGroup, Output
from corpusmill.pipelines.core.parts import Part
from corpusmill.pipelines.core.step import Step, StepContext, StepStages
from corpusmill.pipelines.core.tasks import Stage, sort_stages
from corpusmill.pipelines.stages.annotate import AnnotatedCorpus, KeptLists, create_annotations_stage
from corpusmill.pipelines.stages.annotate_entities import EntityFiles, create_entities_stage
from corpusmill.pipelines.stages.base import overlap
from corpusmill.pipelines.stages.base.documents import compute_first_indices, create_base_signatures_stage
from corpusmill.pipelines.stages.base.extension import count_validation_rows, create_base_stages
from corpusmill.pipelines.stages.base.lexicons import (
    create_base_entities_stage,
    create_base_vocabulary_stage,
    create_kept_lists_stage,
)
from corpusmill.pipelines.stages.base.sharing import join_parts, separate_parts
from corpusmill.pipelines.stages.base.verdicts import create_base_verdicts_stage
from corpusmill.pipelines.stages.blocklist import create_blocklist_stage
from corpusmill.pipelines.stages.buckets import add_bucket_sources, create_bucket_stages
from corpusmill.pipelines.stages.checks import create_check_stage
from corpusmill.pipelines.stages.documents import TITLE as DOCUMENTS_TITLE
from corpusmill.pipelines.stages.documents import create_documents_stage, create_writing_stage
from corpusmill.pipelines.stages.drops import create_filter_check_stage
from corpusmill.pipelines.stages.extract import create_extract_stage
from corpusmill.pipelines.stages.filter import create_filter_stage
from corpusmill.pipelines.stages.precheck import create_language_precheck
from corpusmill.pipelines.stages.shards import ShardFiles, create_shards_stage, create_unknown_tokens_stage
from corpusmill.pipelines.stages.signatures import create_signatures_stage
from corpusmill.pipelines.stages.split import create_split_stage
from corpusmill.pipelines.stages.summary import BuildStages, create_summary_stage
from corpusmill.pipelines.stages.verdicts import VerdictFiles, create_verdicts_stage
from corpusmill.pipelines.stages.vocabulary import VocabularyFiles, VocabularySource, create_vocabulary_stage
from corpusmill.pipelines.steps.build_recipe import BuildRecipe


def create_recipe_stages(
    recipe: BuildRecipe,
    web_sources: tuple[str, ...],
    until: str,
    load_files: Callable[[], FilesBySource],
    kept_vocabulary: VocabularySource | None = None,
    base: BaseCorpus | None = None,
) -> Sequence[Stage[Any]]:
    """Returns the stages that build `recipe` as far as `until`. The last one's result is the pending manifest."""
    builder = _ExtensionBuilder(recipe, until, base) if base else _GraphBuilder(recipe, until)
    return builder.create_stages(web_sources, load_files, kept_vocabulary)


class _GraphBuilder:
    """Creates the stages of a build without a base. `_ExtensionBuilder` overrides each public method but the first."""

    def __init__(self, recipe: BuildRecipe, until: str, base: BaseCorpus | None = None) -> None:
        self.recipe, self.until, self.base = recipe, until, base
        self.final_recipe = recipe.expand_buckets()  # as the stages after the steps see it
        self.stages: list[Stage[Any] | None] = []  # those that must run in this order, or that no other stage needs
        self.extra_outputs: list[Stage[list[Output]]] = (
            [create_blocklist_stage(recipe.blocklist)] if recipe.blocklist else []
        )
        self.records: list[StepRecord] = []
        self.step_stages: dict[str, StepStages] = {}

    def create_stages(
        self,
        web_sources: tuple[str, ...],
        load_files: Callable[[], FilesBySource],
        kept_vocabulary: VocabularySource | None,
    ) -> list[Stage[Any]]:
        """Returns all stages in running order."""
        recipe, input_sources = self.final_recipe, {name: self.recipe.sources[name] for name in self.list_sources()}
        input_recipe = self.recipe.model_copy(update={"sources": input_sources})
        read_settings = {name: source.get_read_settings() for name, source in input_sources.items()}
        prechecks = {name: create_language_precheck(input_recipe, name) for name in input_sources}
        extracted = create_extract_stage(load_files, read_settings, prechecks)
        parts = create_filter_stage(extracted, input_recipe)
        self.stages.append(create_filter_check_stage(parts, self.recipe))
        parts = self.add_steps(parts, _create_step_context(self.recipe, tuple(input_sources), web_sources))
        parts, bucket_check = create_bucket_stages(parts, input_recipe, self.records, self.base)
        self.stages.append(bucket_check)

        written, documents = self.add_documents(parts)
        signatures = create_signatures_stage(parts, written)
        self.stages += [documents, signatures]
        self.extra_outputs.append(signatures)
        steps = recipe.label_steps()
        indexes = [
            (steps[label], step_stages.removed_text_index)
            for label, step_stages in self.step_stages.items()
            if step_stages.removed_text_index
        ]
        verdicts = create_verdicts_stage(parts, written, recipe, indexes, self.base)
        vocabulary = None if self.until == "documents" else self.add_vocabulary(documents, kept_vocabulary)
        shards = annotations = None
        if vocabulary and self.until == "shards":
            shards = create_shards_stage(documents, vocabulary)
            self.stages += [verdicts, create_unknown_tokens_stage(shards, _list_untrained_sources(recipe))]
            annotations = self._add_annotations(documents, vocabulary, shards)

        base_verdicts = self.add_base_verdicts(parts)
        results = BuildStages(extracted, parts, documents, verdicts, vocabulary, shards, annotations, base_verdicts)
        records = add_bucket_sources(self.records, self.recipe)
        summary = create_summary_stage(
            recipe, web_sources, records, self.step_stages, results, self.extra_outputs, self.base
        )
        return _sort_independent_first([*filter(None, self.stages), summary], extracted)

    def list_sources(self) -> tuple[str, ...]:
        """Returns the sources that have files to read."""
        return tuple(self.recipe.sources)

    def add_steps(self, parts: Stage[Part], context: StepContext) -> Stage[Part]:
        """Returns `parts` after all steps."""
        for label, step in self.recipe.label_steps().items():
            parts = self.add_step(step, parts, replace(context, label=label))
        return parts

    def add_step(self, step: Step, parts: Stage[Part], context: StepContext) -> Stage[Part]:
        """Returns `parts` after `step`, and fails if it empties a source that has a weight."""
        parts = self._create_step_stages(step, parts, context)
        self.stages.append(create_check_stage(parts, _list_weighted_sources(self.recipe)))
        return parts

    def add_documents(self, parts: Stage[Part]) -> tuple[Stage[DocumentFileGroup], Stage[DocumentFile]]:
        """Returns the stage that writes the documents of `parts`, and the one that lists all files of documents/."""
        held_out = create_split_stage(parts, self.recipe.validation, self.recipe.seed, DOCUMENTS_TITLE, {})
        written = create_writing_stage(parts, held_out, {})
        return written, create_documents_stage(written)

    def add_vocabulary(
        self, documents: Stage[DocumentFile], kept_vocabulary: VocabularySource | None
    ) -> Stage[VocabularyFiles]:
        """Returns the stage with the vocabulary."""
        settings = self.final_recipe.expand_tokenizer_weights()
        return create_vocabulary_stage(documents, settings, self.recipe.seed, kept_vocabulary)

    def add_lexicons(self, settings: AnnotationSettings) -> tuple[Stage[EntityFiles] | None, Stage[KeptLists] | None]:
        """Returns the stage with the entities, and the one with phrases and n-grams that need no mining."""
        return create_entities_stage(settings.entities) if settings.entities else None, None

    def add_base_verdicts(self, parts: Stage[Part]) -> Stage[VerdictFiles] | None:
        """Returns the stage with the verdicts of earlier builds."""
        return None

    def _create_step_stages(self, step: Step, parts: Stage[Part], context: StepContext) -> Stage[Part]:
        created = self.step_stages[context.label] = step.create_stages(parts, context)
        self.records.append(step.create_record(context))
        self.stages += [created.outputs, created.report]
        return created.parts

    def _add_annotations(
        self, documents: Stage[DocumentFile], vocabulary: Stage[VocabularyFiles], shards: Stage[ShardFiles]
    ) -> Stage[AnnotatedCorpus] | None:
        if not (settings := self.recipe.annotations):
            return None
        entities, kept_lists = self.add_lexicons(settings)
        self.stages.insert(0, entities)
        return create_annotations_stage(documents, vocabulary, shards, entities, settings, self.recipe.seed, kept_lists)


class _ExtensionBuilder(_GraphBuilder):
    """Creates the plain graph for the new files, and joins to it what remains of the base."""

    base: BaseCorpus

    def __init__(self, recipe: BuildRecipe, until: str, base: BaseCorpus) -> None:
        super().__init__(recipe, until, base)
        self._base_stages = create_base_stages(base, recipe, has_shards=until == "shards")
        self._base_parts, self._base_sources = self._base_stages.parts, tuple(base.load_manifest().sources)
        self.extra_outputs.insert(0, create_base_signatures_stage(self._base_stages.documents))

    def list_sources(self) -> tuple[str, ...]:
        return self.base.extended_sources

    def add_steps(self, parts: Stage[Part], context: StepContext) -> Stage[Part]:
        """Also drops the new documents that resemble one of the base's validation documents."""
        base_buckets = tuple(self.base.map_buckets_to_sources().items())
        parts = super().add_steps(parts, replace(context, base_buckets=base_buckets))
        self.records.append(StepRecord(overlap.LABEL, overlap.LABEL, list(context.sources)))
        return overlap.create_overlap_stage(parts, self._base_stages.documents, context.seed)

    def add_step(self, step: Step, parts: Stage[Part], context: StepContext) -> Stage[Part]:
        """Skips a step that applies to no new file, and passes to the others the base's parts that they read."""
        if set(context.sources).isdisjoint(step.list_sources(context)):
            return parts
        if not (shared_sources := step.list_base_sources(self._base_sources)):
            return self._create_step_stages(step, parts, context)
        processed = self._create_step_stages(step, join_parts(self._base_parts, parts, shared_sources), context)
        self._base_parts, parts = separate_parts(self._base_parts, processed)
        return parts

    def add_documents(self, parts: Stage[Part]) -> tuple[Stage[DocumentFileGroup], Stage[DocumentFile]]:
        recipe, all_parts = self.final_recipe, join_parts(self._base_parts, parts, self._base_sources)
        self.stages.append(create_check_stage(all_parts, _list_weighted_sources(recipe)))
        held_out_counts = count_validation_rows(self.base)
        held_out = create_split_stage(all_parts, recipe.validation, recipe.seed, DOCUMENTS_TITLE, held_out_counts)
        written = create_writing_stage(parts, held_out, compute_first_indices(self.base))
        return written, create_documents_stage(self._base_stages.documents, written)

    def add_vocabulary(
        self, documents: Stage[DocumentFile], kept_vocabulary: VocabularySource | None
    ) -> Stage[VocabularyFiles]:
        return create_base_vocabulary_stage(self.base) or super().add_vocabulary(documents, kept_vocabulary)

    def add_lexicons(self, settings: AnnotationSettings) -> tuple[Stage[EntityFiles] | None, Stage[KeptLists] | None]:
        entities = super().add_lexicons(settings)[0] or create_base_entities_stage(self.base)
        return entities, create_kept_lists_stage(self.base, settings, self._base_stages.takedowns, entities)

    def add_base_verdicts(self, parts: Stage[Part]) -> Stage[VerdictFiles] | None:
        return create_base_verdicts_stage(self.base, self._base_stages, parts, self.final_recipe.list_masks())


def _create_step_context(recipe: BuildRecipe, sources: tuple[str, ...], web_sources: tuple[str, ...]) -> StepContext:
    return StepContext(
        label="",
        seed=recipe.seed,
        sources=sources,
        web_sources=web_sources,
        crawl_sources=web_sources or tuple(name for step in recipe.steps for name in step.list_crawl_sources()),
        untrained_sources=tuple(_list_untrained_sources(recipe)),
        verbatim_sources=tuple(
            name for name, source in recipe.sources.items() if source.format == "code" or source.parallel
        ),
        masks=tuple(recipe.list_masks()),
    )


def _list_weighted_sources(recipe: BuildRecipe) -> list[str]:
    return [name for name, source in recipe.sources.items() if source.weight]


def _list_untrained_sources(recipe: BuildRecipe) -> list[str]:
    return [name for name, source in recipe.sources.items() if source.weight == 0]


def _sort_independent_first(stages: Sequence[Stage[Any]], extracted: Stage[Any]) -> list[Stage[Any]]:
    """Returns `stages` and their dependencies, beginning with those that do not depend on `extracted`.

    So a wrong benchmark, model or vocabulary fails before any input is read.
    """
    ordered, dependents = sort_stages(*stages), {extracted}
    for stage in ordered:
        if not dependents.isdisjoint(stage.needs):
            dependents.add(stage)
    return sorted(ordered, key=dependents.__contains__)
