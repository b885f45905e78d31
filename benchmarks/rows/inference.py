"""Generating, embedding and filling masks, beside `transformers` with the same float32 weights.

Loading is not timed. Texts are paragraphs of Python's own documentation.
"""

from functools import cache
from pydoc_data.topics import topics

from rows.harness import BenchmarkRow, Call
from rows.models import BERT, GPT2, LLAMA, load_model

EMBEDDING_BATCH_SIZE = 16


def list_paragraphs(count):
    """Returns `count` paragraphs, each as a list of words."""
    candidates = [part.split() for topic in topics.values() for part in topic.split("\n\n")[2:]]
    return [words for words in candidates if len(words) > 20 and words[0].istitle()][:count]


def list_prompts(batch_size):
    return [" ".join(words[: 8 + index]) for index, words in enumerate(list_paragraphs(max(2, batch_size)))]


def list_passages(count):
    return [" ".join(words[:100]) for words in list_paragraphs(count)]


def list_masked_texts(count):
    return [" ".join([*words[:8], "[MASK]", *words[9:20]]) for words in list_paragraphs(count)]


def prepare_generation(tokens, name, batch_size, temperature):
    from corpusmill.trainer.generation import generate_many

    model, texts = load_model(name), list_prompts(batch_size)
    return lambda: generate_many(model, texts, max_tokens=tokens, temperature=temperature, batch_size=batch_size)


def prepare_embedding(count):
    from corpusmill.trainer.inference.embedding import embed

    model, texts = load_model(BERT), list_passages(count)
    return lambda: embed(model, texts)


def prepare_filling(count):
    from corpusmill.trainer.inference.filling import fill_mask

    model, texts = load_model(BERT), list_masked_texts(count)
    return lambda: [fill_mask(model, text) for text in texts]


@cache
def load_peer_model(name, auto_class):
    import torch
    import transformers

    torch.manual_seed(0)
    model = getattr(transformers, auto_class).from_pretrained(name, dtype=torch.float32).requires_grad_(False)
    padding = {"padding_side": "left", "pad_token": "<|endoftext|>"} if name != BERT else {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **padding)
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer


def prepare_peer_generation(tokens, name, batch_size, temperature):
    (model, tokenizer), texts = load_peer_model(name, "AutoModelForCausalLM"), list_prompts(batch_size)
    options = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {}

    def generate_batch(batch_texts):
        batch = tokenizer(batch_texts, return_tensors="pt", padding=True).to(model.device)
        ids = model.generate(**batch, max_new_tokens=tokens, **options)[:, batch.input_ids.shape[1] :]
        return tokenizer.batch_decode(ids, skip_special_tokens=True)

    return lambda: [
        text for n in range(0, len(texts), batch_size) for text in generate_batch(texts[n : n + batch_size])
    ]


def prepare_peer_embedding(count):
    """In batches sorted by length, as sentence-transformers would."""
    (model, tokenizer), texts = load_peer_model(BERT, "AutoModel"), sorted(list_passages(count), key=len)

    def embed_batch(batch_texts):
        batch = tokenizer(batch_texts, return_tensors="pt", padding=True).to(model.device)
        attention_mask = batch.attention_mask[..., None]
        return ((model(**batch).last_hidden_state * attention_mask).sum(1) / attention_mask.sum(1)).cpu()

    return lambda: [
        embed_batch(texts[start : start + EMBEDDING_BATCH_SIZE]) for start in range(0, count, EMBEDDING_BATCH_SIZE)
    ]


def prepare_peer_filling(count):
    from transformers import pipeline

    (model, tokenizer), texts = load_peer_model(BERT, "AutoModelForMaskedLM"), list_masked_texts(count)
    fill = pipeline("fill-mask", model, tokenizer=tokenizer, device=model.device)
    return lambda: [fill(text) for text in texts]


def list_rows(context):
    def list_sizes(unit, small, large):
        return lambda: {f"{count} {unit}": count for count in (small, max(small + 1, int(large * context.scale)))}

    for name, batch_size, temperature in ((GPT2, 1, 0.8), (GPT2, 16, 0), (LLAMA, 1, 0)):
        yield BenchmarkRow(
            f"generate{' with llama' * (name == LLAMA)}, {'sampled' if temperature else 'greedy'}, batch {batch_size}",
            inputs=list_sizes("new tokens", 16, 128),
            subject=Call(prepare_generation, name, batch_size, temperature),
            peers={"transformers": Call(prepare_peer_generation, name, batch_size, temperature)},
        )
    yield BenchmarkRow(
        "embed", list_sizes("texts", 4, 128), Call(prepare_embedding), {"transformers": Call(prepare_peer_embedding)}
    )
    yield BenchmarkRow(
        "fill-mask", list_sizes("texts", 2, 32), Call(prepare_filling), {"transformers": Call(prepare_peer_filling)}
    )
