"""Stops a build as soon as a source has lost too much input or has nothing left, and names the cause."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial

from corpusmill.corpus.errors import UserError
from corpusmill.pipelines.core.parts import Part
from corpusmill.pipelines.core.progress import EmptySourceError
from corpusmill.pipelines.core.tasks import Stage, Task
from corpusmill.pipelines.stages.extract import ExtractionResult

# Fewer rows count as this many, so that one malformed line in ten does not stop a build.
_MIN_ROW_COUNT = 100


def check_input_loss(source: str, results: Sequence[ExtractionResult], max_damaged_share: float) -> None:
    """Raises UserError if `source` has no valid record, or lost over `max_damaged_share` of its rows or bytes."""
    if not any(result.read for result in results):
        raise UserError(f"sources.{source}: its files hold no documents; check `paths`")
    valid_row_count = sum(result.read - result.damaged for result in results)
    lost_row_count = sum(result.lost_row_count for result in results)
    row_count = valid_row_count + lost_row_count
    if not valid_row_count or lost_row_count > max_damaged_share * max(row_count, _MIN_ROW_COUNT):
        worst = max(results, key=lambda result: result.lost_row_count)
        problem = f"{lost_row_count:,} of {row_count:,} records are damaged, as in"
    elif (fraction := _compute_lost_byte_fraction(results)) > max_damaged_share:
        worst = max(results, key=lambda result: (bool(result.truncated_file_sizes), result.lost_bytes))
        problem = f"{fraction:.0%} of its bytes are lost to damage in"
    else:
        return
    override = f", or raise sources.{source}.max_damaged_share from {max_damaged_share:g}" if valid_row_count else ""
    raise UserError(f"sources.{source}: {problem} {worst.damage_messages[0]}. Repair or replace the file{override}")


def _compute_lost_byte_fraction(results: Sequence[ExtractionResult]) -> float:
    """Returns lost bytes over all bytes. A truncated file is assumed to be at least as large as the others' mean."""
    stored_bytes = sum(result.stored_bytes for result in results)
    truncated_sizes = [size for result in results for size in result.truncated_file_sizes]
    other_file_count = sum(result.file_count for result in results) - len(truncated_sizes)
    mean_file_bytes = (stored_bytes - sum(truncated_sizes)) / max(1, other_file_count)
    missing_bytes = sum(max(0.0, mean_file_bytes - size) for size in truncated_sizes)
    lost_bytes = sum(result.lost_bytes for result in results) + missing_bytes
    return min(1.0, lost_bytes / max(1.0, stored_bytes + missing_bytes))


def count_drops(parts: Sequence[Part]) -> Counter[str]:
    """Returns the dropped record count of `parts`, by reason."""
    dropped: Counter[str] = Counter()
    for part in parts:
        dropped.update(part.dropped)
    return dropped


def describe_empty_source(source: str, dropped: Counter[str]) -> str:
    """Returns the message for a `source` that keeps nothing, with the most common reasons in `dropped`."""
    reasons = ", ".join(f"{count:,} as {reason}" for reason, count in dropped.most_common(4))
    return f"sources.{source}: every document was dropped ({reasons})"


def create_check_stage(parts: Stage[Part], required_sources: Collection[str]) -> Stage[None]:
    """Returns a stage that fails if one of `required_sources` is empty, or if all sources are."""
    return Stage(f"check-{parts.name}", parts.title, partial(_check_sources, required_sources), (parts,), cost="check")


def _check_sources(required_sources: Collection[str], parts: list[Part]) -> list[Task[None]]:
    non_empty_sources = {part.source for part in parts if part.kept}
    for source in dict.fromkeys(part.source for part in parts):
        if source not in non_empty_sources and (source in required_sources or not non_empty_sources):
            message = describe_empty_source(source, count_drops([part for part in parts if part.source == source]))
            raise EmptySourceError(f"{message}. Loosen the setting that drops them, or remove the source")
    return []
