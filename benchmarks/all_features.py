"""Times every feature beside its fastest peer or a stated baseline, and prints one table with the worst gaps first.

    python benchmarks/all_features.py --peer PYTHON --lid lid.176.ftz --litdata PYTHON
    python benchmarks/all_features.py --only 'filter .* Chinese' --only loader

PYTHON for --peer has datatrove[io,processing], tokenizers<1, spacy, lxml_html_clean, resiliparse and mwparserfromhell.
A peer whose interpreter is not given is left out. A ratio is the peer's seconds over ours, so above 1 we are faster.
Memory is the peak of the whole process, libraries included. The rows are declared in rows/.
"""

import argparse
import importlib
import math
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from data_option import add_data_option
from processes import Measurement
from rows.harness import BenchmarkContext, BenchmarkRow, Command

TOPICS = ("corpus", "steps", "report", "training", "evaluation", "finetuning", "models", "inference")
PYTHONS = ("peer", "litdata", "mosaicml-streaming")
HEADINGS = ("Feature", "Through", "Input", "Seconds", "Peak MB", "Peer or baseline", "Seconds", "Peak MB", "Ratio")


def compare_row(row: BenchmarkRow, by_cpu: bool) -> Iterator[tuple[float, str]]:
    """Yields the speed ratio, and a line of the table, for each input of `row`."""

    def get_seconds(measurement: Measurement) -> float:
        return measurement.cpu_seconds if by_cpu else measurement.seconds

    def format_cells(measurement: Measurement) -> list[str]:
        return [
            f"{get_seconds(measurement):.3g}",
            f"{measurement.peak_bytes / 1e6:,.0f}" if measurement.peak_bytes else "",
        ]

    labels, inputs = zip(*row.inputs().items(), strict=True)
    timings = row.subject(inputs)  # first, so that what both sides need is never made at a peer's cost
    peers = {name: runner(inputs) for name, runner in row.peers.items() if runner.is_available}
    if row.limit_seconds:
        peers["our limit"] = [Measurement(row.limit_seconds, row.limit_seconds, 0, "")] * len(inputs)
    interface = "command" if isinstance(row.subject, Command) else "Python"
    for index, timing in enumerate(timings):
        ratio, peer_cells = math.inf, ["none ran", "", "", ""]
        if peers:
            name = min(peers, key=lambda name: get_seconds(peers[name][index]))
            ratio = get_seconds(peers[name][index]) / get_seconds(timing)
            peer_cells = [name, *format_cells(peers[name][index]), f"{ratio:.2f}x"]
        yield ratio, format_table_line(row.name, interface, labels[index], *format_cells(timing), *peer_cells)


def format_table_line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", action="append", metavar="PATTERN", help="rows whose name matches; may be repeated")
    parser.add_argument("--skip", action="append", metavar="PATTERN", default=[], help="but not these")
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    parser.add_argument("--scale", type=float, default=1.0, help="of the large inputs")
    parser.add_argument(
        "--cpu", action="store_true", help="count CPU seconds, on a busy machine; misses datatrove's workers"
    )
    add_data_option(parser)
    parser.add_argument(
        "--crawl", type=Path, help="a directory of .warc.gz files, for the whole build beside datatrove's"
    )
    parser.add_argument("--lid", type=Path, help="fastText's lid.176.ftz, for the peers")
    for name in PYTHONS:
        parser.add_argument(f"--{name}", dest=name, metavar="PYTHON")
    return parser.parse_args()


def main() -> None:
    args, lines, failures = parse_arguments(), [], []

    def has_match(row: BenchmarkRow, patterns: list[str]) -> bool:
        return any(re.search(pattern, row.name, re.IGNORECASE) for pattern in patterns)

    with tempfile.TemporaryDirectory() as scratch:
        context = BenchmarkContext(
            args.data, Path(scratch), {name: vars(args)[name] for name in PYTHONS}, vars(args), args.scale
        )
        rows = [row for topic in TOPICS for row in importlib.import_module(f"rows.{topic}").list_rows(context)]
        rows = [row for row in rows if has_match(row, args.only or [""]) and not has_match(row, args.skip)]
        if args.list or not rows:
            return print("\n".join(row.name for row in rows) or "no row matches; see --list")
        for row in rows:
            try:
                for ratio, line in compare_row(row, args.cpu):
                    print(line, file=sys.stderr)
                    lines.append((ratio, line))
            except SystemExit as failure:  # the other rows' minutes must not be lost
                failures.append(f"{row.name} failed:\n{failure}")
    print(format_table_line(*HEADINGS), "|---" * len(HEADINGS) + "|", *(line for _, line in sorted(lines)), sep="\n")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
