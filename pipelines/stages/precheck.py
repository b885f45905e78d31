"""Decides which sources of a build have a language precheck."""

from typing import TYPE_CHECKING

from corpusmill.corpus.language_precheck import LanguagePrecheck
from corpusmill.corpus.text.language_codes import UNKNOWN, normalize_language_code

if TYPE_CHECKING:
    from corpusmill.corpus.recipe.recipe import Recipe


def create_language_precheck(recipe: "Recipe", name: str) -> LanguagePrecheck | None:
    """Returns the precheck of the source `name`, whose defaults must be resolved.

    It has none if it keeps texts of unknown language, which a page in any language can have as its main text.
    """
    languages = tuple(sorted(set(map(normalize_language_code, recipe.get_languages(name) or ()))))
    if not (recipe.language_id.precheck and languages) or recipe.sources[name].keep_short_texts or UNKNOWN in languages:
        return None
    return LanguagePrecheck(languages, recipe.language_id.model)
