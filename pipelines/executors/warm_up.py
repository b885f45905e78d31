"""Loads numba and the common kernels ahead of their first use, without the libraries that they do not need."""

from corpusmill.beam_config.imports import hide_modules

# With its first kernel, numba loads its support for these libraries, which our kernels do not use.
_NUMBA_EXTRAS = ("awkward", "cffi", "scipy.linalg")
# What the driver and the workers of a local build all import. None imports numba, so the driver starts sooner.
PRELOADED_MODULES = (
    "corpusmill.pipelines.executors.beam",
    "corpusmill.pipelines.executors.beam_graph",
    "corpusmill.pipelines.planning.graph",
    "corpusmill.pipelines.planning.plan",
)


def warm_up_worker(has_user_code: bool) -> None:
    """Loads numba and the character table, which every build needs, while the driver builds the graph."""
    import pyarrow as pa

    from corpusmill.corpus.text.words import split_words
    from corpusmill.pipelines.core.code_hash import describe_installation

    describe_installation()  # reads the source now, so that an edit during the build does not change task keys
    # With its first array, pyarrow imports pandas to recognize its types, which only users' code can pass.
    with hide_modules(_NUMBA_EXTRAS if has_user_code else (*_NUMBA_EXTRAS, "pandas")):
        split_words(pa.array([""]))


def warm_up_extractor() -> None:
    """Loads numba and the extractor's topic table."""
    from corpusmill.corpus.extraction.topics import build_topic_table

    with hide_modules(_NUMBA_EXTRAS):
        build_topic_table()
