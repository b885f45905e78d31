"""The settings that a recipe takes from the corpus that it extends."""

from pathlib import Path
from typing import Any

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.manifest import Manifest, load_manifest
from corpusmill.corpus.recipe.recipe import is_off
from corpusmill.corpus.storage.directories import open_directory
from corpusmill.corpus.storage.files import is_remote


def locate_base(raw_value: Any, recipe_directory: Path) -> str:
    """Returns the URL or the absolute path that a recipe's `base` names."""
    if not isinstance(raw_value, str) or not raw_value.strip():
        raise UserError("expected the path or URL of one finished corpus")
    if is_remote(raw_value):
        return open_directory(raw_value).location
    return open_directory(recipe_directory / Path(raw_value.removeprefix("file://")).expanduser()).location


def inherit_from_base(raw_recipe: dict[str, Any], recipe_directory: Path) -> dict[str, Any]:
    """Returns `raw_recipe` with the sources, weights and annotation settings of its `base`, where it sets none.

    The base's blocklist is always added to the recipe's, so that new files cannot restore a removed page.
    """
    location = locate_base(raw_recipe["base"], recipe_directory)
    manifest = load_manifest(location)
    if hash_files := [f"{location}/{file.path}" for file in manifest.files_under("blocklist")]:
        items = [] if is_off(raw_recipe.get("blocklist")) else raw_recipe.get("blocklist") or []
        raw_recipe = raw_recipe | {"blocklist": [*(items if isinstance(items, list | tuple) else [items]), *hash_files]}
    blocks = raw_recipe.get("sources") or {}
    if not isinstance(blocks, dict) or not all(isinstance(block, dict) for block in blocks.values()):
        return raw_recipe  # validation reports it
    annotations = manifest.recipe.get("annotations", True)
    if isinstance(annotations, dict):  # the entities are copied, without their files
        annotations = annotations | {"entities": None}
    return {"annotations": annotations} | raw_recipe | {"sources": _inherit_sources(blocks, manifest)}


def _inherit_sources(blocks: dict[str, dict[str, Any]], manifest: Manifest) -> dict[str, dict[str, Any]]:
    """Returns the sources of `manifest` and of `blocks`. A source or bucket without a weight has that of `manifest`."""
    buckets_by_source = {
        name: buckets
        for name, block in blocks.items()
        if isinstance(buckets := block.get("buckets"), dict)
        and all(isinstance(bucket, dict) for bucket in buckets.values())
    }
    bucket_blocks = {
        f"{name}.{key}": block for name, buckets in buckets_by_source.items() for key, block in buckets.items()
    }
    has_percentages = any(str(block.get("weight")).endswith("%") for block in (blocks | bucket_blocks).values())
    defaults = {
        name: {"weight": source.weight and f"{source.weight}{'%' * has_percentages}"}
        for name, source in manifest.sources.items()
    }
    names = [*(name for name in defaults if name not in bucket_blocks), *blocks]
    sources = {name: defaults.get(name, {}) | blocks.get(name, {}) for name in names}
    for name, buckets in buckets_by_source.items():
        sources[name]["buckets"] = {key: defaults.get(f"{name}.{key}", {}) | block for key, block in buckets.items()}
    return sources
