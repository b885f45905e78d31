"""Builds each preset, as `init` prints it, against a loopback mirror of the sites that it names."""

import gzip
import json
import random
import re
from pathlib import Path

import fasttext
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, hf_hub_download

from corpusmill.corpus.demo.articles import Article, generate_fluent_spam, read_cjk_articles, read_english_articles
from corpusmill.corpus.demo.crawl import write_warc
from corpusmill.corpus.recipe.presets import PRESETS, preset_text
from support.builds import read_documents, run_successfully
from support.common_crawl import FakeServer
from support.scorers import save_tiny_bert

BLOCK_LISTS = "https://raw.githubusercontent.com/blocklistproject/Lists/ee3bdbaddf49c756cf3340bb2e6a9dee5282d1c6"
BLOCKED_SITE = "site7.example"


def recombine_articles(language, count, rng):
    """Returns `count` distinct articles made of the demo's sentences."""
    text = "".join("".join(article.paragraphs) for article in read_cjk_articles() if article.language == language)
    sentences = re.findall("[^。]+。", text)
    return [Article("", tuple(rng.sample(sentences, 9)), language) for _ in range(count)]


def scramble_article(article, rng):
    lines = ("".join(rng.sample(line[:-1], len(line) - 1)) + "。" for line in article.paragraphs)
    return Article("", tuple(lines), article.language)


def to_parquet(articles):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"text": ["\n".join(article.paragraphs) for article in articles]}), sink)
    return sink.getvalue().to_pybytes()


def to_json_lines(articles):
    return "".join(json.dumps({"text": "\n".join(article.paragraphs)}) + "\n" for article in articles).encode()


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    rng, directory = random.Random(0), tmp_path_factory.mktemp("internet")
    english = list(read_english_articles())
    rng.shuffle(english)
    warcs = []
    for index in range(4):
        pages = english[index:160:4] + [generate_fluent_spam(rng) for _ in range(50)]
        for language in ("zh", "ja"):
            pages += recombine_articles(language, 30, rng) + [
                scramble_article(article, rng) for article in recombine_articles(language, 60, rng)
            ]
        write_warc(directory / "part.warc.gz", pages, rng)
        warcs.append((directory / "part.warc.gz").read_bytes())
    data_sets = {
        "Skylion007/openwebtext/plain_text/train-00000-of-00080.parquet": to_parquet(english[160:300]),
        "emozilla/pg19/data/train-00000-of-00023.parquet": to_parquet(english[300:330]),
        "wikimedia/wikipedia/20231101.en/train-00000-of-00041.parquet": to_parquet(english[330:400]),
        "wikimedia/wikipedia/20231101.zh/train-00000-of-00006.parquet": to_parquet(recombine_articles("zh", 150, rng)),
        "wikimedia/wikipedia/20231101.ja/train-00000-of-00015.parquet": to_parquet(recombine_articles("ja", 150, rng)),
        "globis-university/aozorabunko-clean/aozorabunko-dedupe-clean.jsonl.gz": gzip.compress(
            to_json_lines(recombine_articles("ja", 30, rng))
        ),
        "EleutherAI/lambada_openai/data/lambada_test_en.jsonl": to_json_lines(english[160:162]),
    }
    with FakeServer() as server:
        server.add_crawl("CC-MAIN-2024-22", warcs)
        server.files |= {f"datasets/{path}": data for path, data in data_sets.items()}
        server.files |= {f"alt-version/{category}-nl.txt": BLOCKED_SITE.encode() for category in ("porn", "gambling")}
        gpt2 = Path(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
        server.files["openai-community/gpt2/tokenizer.json"] = gpt2.read_bytes()
        yield server


def replace_published_model(recipe, directory):
    """Returns `recipe` with a tiny local model in place of the published one that it names, if any."""
    texts = [" ".join(article.paragraphs) for article in read_english_articles()]
    if "\n  teacher: " in recipe:
        return re.sub(r"teacher: \S+", f"teacher: {save_tiny_bert(directory / 'teacher', texts, num_labels=1)}", recipe)
    if "\n  model: " in recipe:
        lines = (f"__label__{'hq' if index % 2 else 'cc'} {text}\n" for index, text in enumerate(texts[:40]))
        (directory / "train.txt").write_text("".join(lines), "utf-8")
        # Eleven threads are the fewest with which fastText initializes its whole matrix.
        model = fasttext.train_supervised(str(directory / "train.txt"), dim=10, thread=11, verbose=0)
        model.save_model(str(directory / "model.bin"))
    return re.sub(r"model: hf://\S+", "model: model.bin", recipe)


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_urls_are_pinned_to_commit(preset):
    urls = re.findall(r"https://\S+", preset_text(preset))
    assert urls and all(url.startswith(f"{BLOCK_LISTS}/") for url in urls)


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_builds(preset, mirror, tmp_path, monkeypatch):
    recipe = replace_published_model(run_successfully("init", preset).stdout, tmp_path)
    # Common Crawl and Hugging Face have variables for a mirror; the block lists' host has none.
    recipe = recipe.replace(BLOCK_LISTS, mirror.url)
    assert "https://" not in recipe
    (tmp_path / "recipe.yaml").write_text(recipe)
    for name in ("CORPUSMILL_COMMON_CRAWL", "HF_ENDPOINT"):
        monkeypatch.setenv(name, mirror.url)
    for name in (
        "HUGGINGFACE_CO_URL_TEMPLATE",
        "ENDPOINT",
    ):  # which the Hub's client derived from HF_ENDPOINT on import
        monkeypatch.setattr(constants, name, getattr(constants, name).replace(constants.ENDPOINT, mirror.url))
    run_successfully("build", "recipe.yaml", "--out", "out", cwd=tmp_path)

    manifest = json.loads((tmp_path / "out" / "manifest.json").read_text())
    assert all(source["tokens"] for source in manifest["sources"].values())
    assert any(reason.startswith("blocklist") for reason in manifest["sources"]["crawl"]["dropped"])
    crawl = read_documents(tmp_path / "out", "crawl")
    assert {row["language"] for row in crawl} == set(manifest["recipe"]["languages"])
    assert not [row for row in crawl if BLOCKED_SITE in row["url"]]
