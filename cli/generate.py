"""Continue a text with a trained model."""

import argparse
import json
from typing import Any

from corpusmill.cli.model_inputs import (
    add_family_options,
    add_model_and_text,
    add_precision_option,
    check_exactly_one,
    read_family_options,
    unescape_text,
)
from corpusmill.cli.task_files import add_file_options, get_file_options
from corpusmill.cli.terminal import escape_control_characters, parse_positive_int

_TEXT_SEPARATOR = "---"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `corpusmill generate`."""
    add_model_and_text(parser, "PROMPT", "the text to continue; '' starts a new document", allow_multiple=True)
    add = parser.add_argument
    add("--prompts", "--file", metavar="FILE", help="in place of PROMPT: one on each line, or in each row of a table")
    add(
        "--max-tokens",
        "--max-new-tokens",
        type=parse_positive_int,
        metavar="N",
        help="the most tokens to add (default: 100)",
    )
    add("--temperature", type=float, metavar="T", help="0 is greedy (default: 0.8)")
    add("--top-k", type=int, metavar="K", help="sample only the K most probable tokens (default: 0, all)")
    add("--top-p", type=float, metavar="P", help="sample only from the nucleus of probability P (default: 1, all)")
    add("--seed", type=int, metavar="N", help="another seed gives another text (default: 0)")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated; \\n is a new line")
    add("--samples", type=parse_positive_int, default=1, metavar="N", help="texts for each prompt (default: 1)")
    add(
        "--batch-size",
        type=parse_positive_int,
        metavar="N",
        help="texts generated at once (default: 16; on CUDA, up to 256)",
    )
    add("--json", action="store_true", help="print JSON Lines: prompt, sample, and the new text")
    add_precision_option(parser)
    add_family_options(parser).add_argument("--prefix", metavar="TEXT", help="gptsan: read both ways, before PROMPT")
    add_file_options(parser, "text")


def run(args: argparse.Namespace) -> None:
    """Runs `corpusmill generate`."""
    prompts, options = _read_prompts(args), _collect_options(args)

    from corpusmill.trainer.generation import iterate_generated_texts, stream

    if len(prompts) * args.samples == 1 and not args.json:
        chunks = stream(args.model, prompts[0], **options)
        print(escape_control_characters((args.prefix or "") + prompts[0]), end="", flush=True)
        for chunk in chunks:
            print(escape_control_characters(chunk), end="", flush=True)
        print()
        return
    texts = iterate_generated_texts(args.model, prompts, samples=args.samples, batch_size=args.batch_size, **options)
    for index, text in enumerate(texts):
        prompt = prompts[index // args.samples]
        if args.json:
            output = json.dumps({"prompt": prompt, "sample": index % args.samples, "text": text}, ensure_ascii=False)
        else:
            output = f"{_TEXT_SEPARATOR}\n" * (index > 0) + (args.prefix or "") + prompt + text
        print(escape_control_characters(output), flush=True)


def _read_prompts(args: argparse.Namespace) -> list[str]:
    if args.prefix is not None and args.text is args.context is args.prompts is None:
        return [""]
    check_exactly_one(PROMPT=args.text, context=args.context, prompts=args.prompts)
    if args.prompts is None:
        return args.text or [args.context]
    from corpusmill.trainer.labelled.examples import stream_texts

    return [example.text for example in stream_texts(args.prompts, **get_file_options(args))]


def _collect_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("max_tokens", "temperature", "top_k", "top_p", "seed", "prefix", "precision")
    values = {name: getattr(args, name) for name in names}
    stop_strings = list(map(unescape_text, args.stop or ()))
    return (
        {name: value for name, value in values.items() if value is not None}
        | read_family_options(args)
        | {"stop": stop_strings}
    )
