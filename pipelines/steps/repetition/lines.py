"""The step `repeated_lines`.

A document stays whole if over 80% of its prose is repeated, since it is then a near-duplicate for dedup to decide. So
does the longest of the documents that share some lines, if those are half of its prose or 800 bytes. A copy of a line
is an article's own text if it opens the page's prose, or is a paragraph that another directly follows, and at most four
of its copies, and at most half, do so.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from corpusmill.pipelines.steps.repetition.base import Columns, RepetitionStep


class RepeatedLinesStep(RepetitionStep):
    """Removes the boilerplate lines that occur on `min_pages` pages, or on `min_site_pages` pages of one site."""

    name = "repeated_lines"
    is_default = True
    title = "Repeated lines"
    max_repeated_share: ClassVar[float] = 0.8  # of the prose of a document that is edited

    min_pages: int = Field(10, ge=2)
    min_site_pages: int = Field(5, ge=2)

    @classmethod
    def create_default(cls) -> Self:
        """Returns a step that applies to no source until `resolve_defaults` adds the web sources."""
        return cls(apply_to=())

    def resolve_defaults(self, web_sources: tuple[str, ...]) -> Self | None:
        """Sets `apply_to` to `web_sources` by default. If there are none, only a recipe that names the step runs it."""
        if sources := self.apply_to or web_sources:
            return self.model_copy(update={"apply_to": sources})
        return self if self.apply_to is None else None

    def adapt_to_dry_run(self, sampled_shares: Mapping[str, float]) -> "RepeatedLinesStep":
        """Returns the step with `min_pages` scaled down, since a sample holds only its share of a line's pages."""
        share = min((sampled_shares.get(name, 1) for name in self.apply_to or sampled_shares), default=1)
        if share >= 1:
            return self
        return _SampledLinesStep(**dict(self) | {"min_pages": max(2, math.ceil(self.min_pages * share))})

    def hash_units(self, documents: pa.RecordBatch, text_offsets: np.ndarray) -> tuple[Columns, np.ndarray]:
        """Returns a row for each non-blank line of prose."""
        from corpusmill.corpus.repetition.line_counts import compute_line_keys, split_prose_lines
        from corpusmill.corpus.text.typed_spans import find_typed_spans

        lines = split_prose_lines(find_typed_spans(documents["text"]))
        columns = compute_line_keys(lines, documents["url"], documents["text_hash"].to_numpy())
        return columns, text_offsets[lines.rows] + lines.starts

    def flag_units(
        self, read_chunks: Callable[[], Iterable[Columns]], key_count: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Flags the lines that reach either page count."""
        from corpusmill.corpus.repetition.line_counts import flag_repeated_lines

        return flag_repeated_lines(read_chunks, key_count, self.min_pages, self.min_site_pages)

    def remove_units(self, texts: pa.Array, text_offsets: np.ndarray, flags: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """Removes the flagged lines that are boilerplate."""
        from corpusmill.corpus.repetition.line_selection import remove_repeated_lines

        return remove_repeated_lines(texts, text_offsets, flags, self.max_repeated_share)


class _SampledLinesStep(RepeatedLinesStep):
    """The step on a partial sample, which shows only part of the repetition of a page that the build leaves whole."""

    max_repeated_share = 0.5
