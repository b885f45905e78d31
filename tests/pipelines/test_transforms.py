"""The public Beam transforms, compared with a build of the same files."""

from contextlib import chdir
from operator import itemgetter
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from corpusmill.corpus.demo.crawl import write_demo_inputs
from corpusmill.corpus.errors import UserError
from corpusmill.pipelines import ExtractText, FilterDocuments, ReadCorpus, ReadWebArchives
from support.builds import build, read_documents, sample_prose

CRAWL = "crawl/*.warc.gz"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """The manifest of `out`, a build of the demo crawl in the working directory."""
    directory = tmp_path_factory.mktemp("transforms")
    write_demo_inputs(directory)
    with chdir(directory):
        recipe = {"languages": ["en"], "sources": {"crawl": {"paths": CRAWL}}, "steps": []}
        recipe["language_id"] = {"precheck": False}  # ExtractText knows no languages, so it extracts every page
        yield build(recipe, "out", until="documents", progress=False)


@pytest.fixture
def pipeline():
    return beam.Pipeline(FnApiRunner(), PipelineOptions([]))


def test_transforms_match_build_documents_and_drop_counts(manifest, pipeline):
    rows = read_documents(Path("out"), "crawl")
    get_values = itemgetter("id", "url", "text", "provenance", "license", "language", "language_score")
    documents = pipeline | ReadWebArchives(CRAWL) | ExtractText() | FilterDocuments(languages=["en"])
    assert_that(documents | beam.Map(lambda row: get_values(row)), equal_to(list(map(get_values, rows))), label="kept")
    assert_that(pipeline | ReadCorpus("out"), equal_to(rows), label="corpus")
    counters = pipeline.run().metrics().query()["counters"]
    dropped = {counter.key.metric.name: counter.result for counter in counters}
    assert dropped == manifest.sources["crawl"].dropped and len(dropped) > 2 and len(rows) > 10


def test_filter_documents_redacts_text_and_passes_other_keys(pipeline):
    text = f"{sample_prose(1)[0]}\nWrite to bob@corp.test today."
    documents = pipeline | beam.Create([{"text": text, "stars": 3}]) | FilterDocuments(filters=[])
    summaries = documents | beam.Map(lambda row: (sorted(row), row["stars"], "bob@corp.test" in row["text"]))
    assert_that(summaries, equal_to([(["language", "language_score", "script", "stars", "text"], 3, False)]))
    pipeline.run()


@pytest.mark.parametrize(
    ("create_transform", "message"),
    [
        (lambda: ReadWebArchives("reference.jsonl"), r"paths includes reference\.jsonl"),
        (lambda: FilterDocuments(filtres=[]), "did you mean 'filters'"),
        (lambda: ReadCorpus("out", source="crwal"), "did you mean 'crawl'"),
    ],
)
def test_invalid_argument_fails_on_construction(manifest, create_transform, message):
    with pytest.raises(UserError, match=message):
        create_transform()
