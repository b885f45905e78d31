"""Which of a source's texts its languages keep."""

# ruff: noqa: E501

import fasttext
import pyarrow as pa
import pytest

from corpusmill.corpus.errors import UserError
from corpusmill.corpus.filters.chain import apply_filters
from corpusmill.corpus.filters.settings import LanguageSettings
from corpusmill.pipelines.core.workspace import Workspace
from corpusmill.pipelines.planning.plan import plan_build
from corpusmill.pipelines.stages.extract import create_extract_stage
from corpusmill.pipelines.stages.filter import create_filter_stage
from support.builds import write_jsonl
from support.filtering import ARTICLES, filter_texts, get_drop_reasons
from support.stages import run_stages

SERBIAN = [
    "Stari mlin na okuci reke stajao je prazan četrdeset godina pre nego što je selo odlučilo da ga obnovi. Dobrovoljci su očistili kanal, a stolar iz susedne doline ponovo je napravio točak od hrastovine. Drugog leta kamenje se opet okretalo, a prvi džakovi brašna prodati su na subotnjoj pijaci.",
    "Gradska biblioteka će od ponedeljka raditi dva sata duže, saopšteno je juče posle sednice upravnog odbora. Čitaonica na prvom spratu biće otvorena do deset uveče, a studenti će moći da koriste računare bez naknade. Direktorka je rekla da se broj članova prošle godine povećao za hiljadu i da najviše knjiga pozajmljuju deca. Opština je obećala novac za nove police, ali još nije poznato kada će radovi početi.",
    "Za ovu čorbu potrebni su vam šargarepa, krompir, glavica crnog luka i malo belog luka. Povrće operite, iseckajte i propržite na ulju, pa sipajte litar tople vode. Kuvajte na tihoj vatri oko pola sata, a zatim dodajte so, biber i kašiku pavlake. Služite uz svež hleb. Čorba može da stoji u frižideru dva dana, a sledećeg dana je još ukusnija.",
    "Voz je krenuo sa stanice rano ujutru, dok je nad poljima još ležala magla. U kupeu su sedeli jedan stariji čovek i žena sa korpom jabuka. Niko nije govorio sve dok kondukter nije otvorio vrata i zatražio karte. Tada je čovek počeo da priča o kući u kojoj je odrastao i o bratu koga nije video dvadeset godina. Žena ga je slušala i povremeno klimala glavom.",
    "Domaći tim je pobedio rezultatom dva prema jedan, iako je na poluvremenu gubio. Trener je nakon utakmice izjavio da je zadovoljan zalaganjem igrača, ali da odbrana mora da bude pažljivija. Navijači su do kraja ostali na tribinama uprkos jakoj kiši. Naredno kolo igra se u subotu, a ulaznice će biti u prodaji od četvrtka na blagajni stadiona.",
    "Pčele izlaze iz košnice čim temperatura pređe deset stepeni. U to doba godine pčelar treba da proveri koliko je hrane ostalo i da li je matica živa. Slabija društva se obično spajaju, a stari ramovi se zamenjuju novim. Bagrem cveta početkom maja i tada se dobija najviše meda, pod uslovom da nema mnogo vetra i kiše.",
]
PROBLEMS = [
    template.format(a=number, b=number * 7 % 23)
    for number in range(20)
    for template in (
        "Solve {a}*x + {b} = 0 for x.",
        "What is {a} - {b}?",
        "{a} + {b} = ?",
        "Let f(x) = {a}*x**2 - {b}. Calculate f({b}).",
        "Simplify sqrt({a}) * (sqrt({b}) + 2).",
        "Evaluate \\frac{{{a}}}{{{b}}} \\cdot \\sin(\\pi x).",
        "Differentiate {a}*sin(u) - {b}*cos(u) wrt u.",
    )
]


def count_drops(directory, source):
    """Returns the drops by reason of `source` in a recipe with `languages: [en]`."""
    plan, work = plan_build({"languages": ["en"], "sources": {"a": source}}), Workspace(directory / "work")
    extracted = create_extract_stage(lambda: plan.files, {"a": plan.recipe.sources["a"].get_read_settings()}, {})
    [[part]] = run_stages(work.root, create_filter_stage(extracted, plan.recipe))
    return part.dropped


def test_scores_of_requested_languages_add_up():
    texts = [*SERBIAN, "\n".join(SERBIAN), ARTICLES["ru"], ARTICLES["en"]]
    assert get_drop_reasons(texts, languages=("sr", "hr", "bs")) == [None] * 7 + ["language"] * 2


def test_scores_of_requested_languages_add_up_with_fasttext_model(tmp_path):
    labels = {"ms": "en", "id": "en", "de": "de"}  # two labels share their training text
    lines = [
        f"__label__{label} {line.lower()}\n" for label, code in labels.items() for line in ARTICLES[code].splitlines()
    ]
    (tmp_path / "train.txt").write_text("".join(lines) * 20, "utf-8")
    model = fasttext.train_supervised(str(tmp_path / "train.txt"), dim=8, epoch=20, lr=0.5, thread=1, verbose=0)
    model.save_model(str(tmp_path / "lid.bin"))
    options = {"language_id": LanguageSettings(model=str(tmp_path / "lid.bin"))}
    assert get_drop_reasons([ARTICLES["en"]], languages=("ms",), **options) == ["language"]
    [row] = filter_texts([ARTICLES["en"]], languages=("ms", "id"), **options)
    assert (row["reason"], row["language_score"]) == (None, pytest.approx(1, abs=0.05))


def test_short_text_is_kept_unless_its_language_is_clear():
    texts = pa.array([*PROBLEMS, "Der alte Mann ging auf den Markt und kaufte Brot.", ARTICLES["zh"][:20]])
    rows = apply_filters(
        texts, pa.nulls(len(texts), pa.string()), (), ("en",), LanguageSettings(), keep_short_texts=True
    )
    assert rows["reason"].to_pylist() == [None] * len(PROBLEMS) + ["language"] * 2
    assert set(rows["language"][: len(PROBLEMS)].to_pylist()) == {"en", "und"}


def test_source_settings_decide_language_drops(tmp_path):
    paths = str(write_jsonl(tmp_path / "a.jsonl", ["7 + 5 = ?", ARTICLES["de"], ARTICLES["en"]]))
    assert count_drops(tmp_path, {"paths": paths}) == {"language": 1}
    assert count_drops(tmp_path, {"paths": paths, "keep_short_texts": False}) == {"language": 2}
    assert count_drops(tmp_path, {"paths": paths, "languages": "all"}) == {}
    with pytest.raises(UserError, match="'all' cannot be listed beside"):
        count_drops(tmp_path, {"paths": paths, "languages": ["en", "all"]})


def test_editing_data_file_redoes_filtering(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "banning.py").write_text(
        "WORD = open('word.txt').read()\ndef keep(text):\n    return WORD not in text\n"
    )
    write_jsonl(tmp_path / "a.jsonl", [ARTICLES["en"]])
    source = {"paths": "a.jsonl", "filters": "banning:keep", "data_files": "word.txt"}
    for word, expected in (("zebra", {}), ("wheel", {"banning_keep_rejected": 1})):
        (tmp_path / "word.txt").write_text(word)
        assert count_drops(tmp_path, source) == expected
