"""Opening a Hugging Face model from the cache, up to its first output, and exporting one."""

import sys
from functools import cache

from processes import CORPUSMILL

from rows.harness import BenchmarkRow, Command

GPT2, BERT, LLAMA = "openai-community/gpt2", "google-bert/bert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"
CORPUSMILL_SCRIPT = """
import sys, torch
from corpusmill.trainer.models import open_model
model = open_model(sys.argv[1])
model.network("cpu")(torch.tensor([model.tokenizer.encode("Hello").ids]))
"""
TRANSFORMERS_SCRIPT = """
import sys
from transformers import AutoModel, AutoTokenizer
AutoModel.from_pretrained(sys.argv[1])(**AutoTokenizer.from_pretrained(sys.argv[1])("Hello", return_tensors="pt"))
"""
SAVE_PRETRAINED_SCRIPT = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer
AutoModelForCausalLM.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])
AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])
"""


@cache
def load_model(name):
    """Opens a model once in each process, so that only the warm-up of a `Call` reads the weights."""
    from corpusmill.trainer.models import open_model

    return open_model(name)


def list_rows(context):
    for name in (GPT2, BERT, LLAMA):
        yield BenchmarkRow(
            f"open {name.partition('/')[2]}",
            inputs=lambda name=name: {"whole process": name},
            subject=Command(lambda name, _: [sys.executable, "-c", CORPUSMILL_SCRIPT, name]),
            peers={"transformers": Command(lambda name, _: [sys.executable, "-c", TRANSFORMERS_SCRIPT, name])},
        )
    for suffix in ("", ".gguf"):
        yield BenchmarkRow(
            f"export llama to {suffix or 'a directory'}",
            inputs=lambda: {"135M parameters": LLAMA},
            subject=Command(lambda name, out, suffix=suffix: [*CORPUSMILL, "export", name, "--out", f"{out}{suffix}"]),
            peers={"save_pretrained": Command(lambda *paths: [sys.executable, "-c", SAVE_PRETRAINED_SCRIPT, *paths])},
        )
