"""Tiny copies of the public data and models, and stand-ins for the processes that a benchmark would start."""

import bz2
import io
import runpy
import shutil
import sys
import time
import traceback
from compression import zstd
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
import pytest
import torch
import transformers

from corpusmill.trainer.experiments import pool, worker
from support.builds import run_corpusmill

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import processes

MAX_TEXT_ROWS, MAX_TEXT_BYTES, MAX_TASK_ROWS, MAX_PAGES = 200, 250_000, 12, 12
MODEL_SIZES = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
MODELS = {
    "openai-community/gpt2": transformers.GPT2LMHeadModel,
    "google-bert/bert-base-uncased": transformers.BertForPreTraining,
    "HuggingFaceTB/SmolLM2-135M-Instruct": transformers.LlamaForCausalLM,
}


def write_sample(source, target):
    """Writes a few rows of the file `source` to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix == ".parquet":
        table = pq.read_table(source)
        pq.write_table(table.take(list(range(0, len(table), -(-len(table) // MAX_PAGES)))), target)
    elif source.suffix == ".bz2":
        first, *pages, last = bz2.decompress(source.read_bytes()).split(b"</page>\n")
        pages = [page for page in pages if b"<title>Apollo " in page]  # they link to each other, which gives triples
        target.write_bytes(bz2.compress(b"</page>\n".join([first, *pages, last])))
    elif ".jsonl" in source.suffixes:
        open_file = zstd.open if source.suffix == ".zst" else open
        with open_file(source, "rb") as stream, open_file(target, "wb") as output:
            lines = stream.readlines()
            max_rows = MAX_TEXT_ROWS if source.parent.name == "text" else MAX_TASK_ROWS
            step = max(-(-len(lines) // max_rows), sum(map(len, lines)) // MAX_TEXT_BYTES)
            output.writelines(lines[::step])
    else:
        shutil.copyfile(source, target)


@pytest.fixture(scope="session")
def tiny_data(shared_data, tmp_path_factory):
    """The public data, with a few rows of each file."""
    directory = tmp_path_factory.mktemp("data")
    for path in filter(Path.is_file, shared_data.rglob("*")):
        write_sample(path, directory / path.relative_to(shared_data))
    return directory


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """A working directory in which the name of each of MODELS is the path of a random model with its tokenizer."""
    directory = tmp_path_factory.mktemp("models")
    for name, model_class in MODELS.items():
        heads = {"num_key_value_heads": 1, "head_dim": 8} if model_class is transformers.LlamaForCausalLM else {}
        config = transformers.AutoConfig.from_pretrained(name)
        config.update(MODEL_SIZES | heads)
        torch.manual_seed(0)
        model_class(config).save_pretrained(directory / name)
        transformers.AutoTokenizer.from_pretrained(name).save_pretrained(directory / name)
    return directory


def run_python(arguments):
    """Runs in this process what `python ARGUMENTS` would, and returns its stdout. A failure raises SystemExit."""
    match [argument for argument in arguments if argument != "-P"]:
        case ["-m", "corpusmill", *command]:
            if command[0] == "build" and "--workers" in command:  # which would select Beam
                del command[(index := command.index("--workers")) : index + 2]
            result = run_corpusmill(*command)
            return sys.exit(result.stderr) if result.returncode else result.stdout
        case ["-c", code, *command]:
            with mock.patch.object(sys, "argv", ["-c", *command]), redirect_stdout(io.StringIO()) as output:
                exec(code, {})
        case command:
            with mock.patch.object(sys, "argv", command), redirect_stdout(io.StringIO()) as output:
                runpy.run_path(command[0], run_name="__main__")
    return output.getvalue()


def measure_in_process(python, *arguments):
    """Stands in for `processes.measure_command`, since a new process spends up to 15 s on imports."""
    assert python == sys.executable
    start = time.perf_counter()
    try:
        output = run_python(list(map(str, arguments)))
    except Exception:
        sys.exit(traceback.format_exc())
    seconds = time.perf_counter() - start
    return processes.Measurement(seconds, seconds, 1, output)


@pytest.fixture(scope="session", autouse=True)
def single_process():
    """Makes commands and experiments run in this process, and models run without being compiled."""
    with pytest.MonkeyPatch.context() as monkeypatch, torch.compiler.set_stance("force_eager"):
        monkeypatch.setattr(processes, "measure_command", measure_in_process)
        monkeypatch.setattr(pool.WorkerPool, "run_requests", lambda _, runs: list(map(worker.execute_request, runs)))
        monkeypatch.setattr("corpusmill.trainer.pretraining.data_order._MAX_MEASURED_ROWS", 16)
        yield
