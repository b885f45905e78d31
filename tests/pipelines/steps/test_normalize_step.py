import pyarrow as pa
import pytest
from pydantic import ValidationError

from corpusmill.corpus.errors import UserError
from corpusmill.pipelines.steps.normalize import NormalizeStep
from support.builds import build, read_documents, write_jsonl

SIMPLIFIED = "这里的头发显著发展，后来皇后看着他吃面条。"
TAIWANESE = "這裡的頭髮顯著發展，後來皇后看著他吃麵條。"
JAPANESE = "東京の図書館で２０２４年のｶﾀｶﾅの歴史を調べました。"


def normalize(text, language="zh", **settings):
    script = "Hant" if text.startswith("這") else "Hans"
    documents = pa.table({"text": [text], "language": [language], "script": [script]})
    return NormalizeStep(**settings).process_batch(documents)["text"][0].as_py()


@pytest.mark.parametrize("text", [SIMPLIFIED, TAIWANESE])
@pytest.mark.parametrize(("script", "expected"), [("Hans", SIMPLIFIED), ("Hant-TW", TAIWANESE)])
def test_script_conversion_depends_on_context(text, script, expected):
    assert normalize(f"{text}\0{text}", script=script) == f"{expected}\0{expected}"


@pytest.mark.parametrize("language", ["ja", "ja+zh"])
def test_japanese_characters_are_not_converted(language):
    assert normalize(JAPANESE, language, script="Hans") == JAPANESE


def test_unicode_forms():
    assert normalize("か\u3099２²", unicode="nfc") == "が２²"
    assert normalize("か\u3099２ｶﾞ", unicode="nfkc") == "が2ガ"


def test_code_and_formulas_are_not_converted():
    spans = '$x²$\n\n```python\nprint("臺灣１")\n```'
    assert normalize(f"這是臺灣１ {spans}", unicode="nfkc", script="Hans") == f"这是台湾1 {spans}"


def test_step_without_conversion_is_rejected():
    with pytest.raises(ValidationError, match="'unicode', 'script' or both"):
        NormalizeStep()


def test_build_converts_only_selected_sources(tmp_path):
    sources = {name: {"paths": str(write_jsonl(tmp_path / f"{name}.jsonl", [TAIWANESE * 3]))} for name in "ab"}
    recipe = {"sources": sources, "dedup": False, "normalize": {"script": "Hans", "apply_to": ["a"]}}
    build(recipe, tmp_path / "out", until="documents")
    assert [read_documents(tmp_path / "out", name)[0]["text"] for name in "ab"] == [SIMPLIFIED * 3, TAIWANESE * 3]


def test_unknown_source_name_is_rejected(tmp_path):
    sources = {"notes": {"paths": str(write_jsonl(tmp_path / "notes.jsonl", [TAIWANESE]))}}
    with pytest.raises(UserError, match="did you mean 'notes'"):
        build({"sources": sources, "normalize": {"script": "Hans", "apply_to": ["note"]}}, tmp_path / "out")
