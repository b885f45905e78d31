"""Build a corpus from a recipe."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from corpusmill.cli.stats import print_sources
from corpusmill.cli.terminal import parse_positive_int, print_message


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.epilog = "Flags after -- go to Beam. Run the same command again to continue a build that stopped."
    parser.add_argument("recipe", type=Path, metavar="RECIPE", help="a YAML file; `corpusmill init` prints one")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new directory or a corpus; or s3://, gs://")
    parser.add_argument("--work", metavar="DIR", help="for working files, which are private (default: OUT.work)")
    parser.add_argument("--force", action="store_true", help="replace the corpus even if a training run needs it")
    parser.add_argument(
        "--runner",
        default="local",
        metavar="NAME|FILE",
        help="local (default), in-process, spark, dataflow or a profile",
    )
    parser.add_argument(
        "--workers", type=parse_positive_int, metavar="N", help="cores to use; on Dataflow, most machines"
    )
    parser.add_argument("--until", choices=["documents", "tokenizer", "shards"], default="shards", help="stop early")
    parser.add_argument("--set", action="append", default=[], metavar="a.b=c", help="override a line of the recipe")
    parser.add_argument("--dry-run", action="store_true", help="estimate the cost and the yield, and check a cluster")
    parser.add_argument("--verbose", action="store_true", help="show the runner's log")
    spark = parser.add_argument_group("with --runner spark")
    spark.add_argument("--master", metavar="URL", help="spark://HOST:PORT, yarn or k8s://URL (default: embedded)")
    spark.add_argument(
        "--shared-folder", action="append", type=_parse_path, metavar="DIR", help="mounted on every worker"
    )
    spark.add_argument("--write-jar", type=_parse_path, metavar="DIR", help="write a job for spark-submit, and stop")
    spark.add_argument(
        "--allow-open-ports",
        action="store_const",
        const=False,
        dest="private_network",
        help="let the embedded Spark use the network, on which it opens unauthenticated ports",
    )
    dataflow = parser.add_argument_group("with --runner dataflow")
    dataflow.add_argument("--project", help="the Google Cloud project")
    dataflow.add_argument("--region", help="such as us-central1")
    dataflow.add_argument("--bucket", help="where the job is staged (default: in --work)")
    dataflow.add_argument("--public-ips", action="store_const", const=True, help="give the workers public addresses")


def _parse_path(text: str) -> Path:
    return Path(text).expanduser().absolute()


def run(args: argparse.Namespace) -> None:
    """Runs the command. A local build's fork server starts first, so that its imports overlap this process's."""
    from corpusmill.beam_config.local import prestart_server
    from corpusmill.pipelines.executors.warm_up import PRELOADED_MODULES

    with prestart_server(PRELOADED_MODULES) if args.runner == "local" and not args.dry_run else nullcontext():
        _run_build(args)


def _run_build(args: argparse.Namespace) -> None:
    from corpusmill.beam_config.profiles import load_profile
    from corpusmill.beam_config.signals import exit_on_signals
    from corpusmill.corpus.report.page import REPORT
    from corpusmill.corpus.statistics import corpus_statistics
    from corpusmill.pipelines.build import build, write_spark_job
    from corpusmill.pipelines.planning.plan import plan_build

    keys = "workers", "master", "write_jar", "private_network", "project", "region", "bucket", "public_ips"
    settings = {key: getattr(args, key) for key in keys}
    profile = load_profile(args.runner, args.beam_flags, shared_folders=args.shared_folder, **settings)
    plan = plan_build(args.recipe, args.set)
    if args.dry_run:
        from corpusmill.cli.previews import print_dry_run
        from corpusmill.pipelines.dry_run import dry_run

        print_dry_run(dry_run(plan, args.out, work=args.work, until=args.until, runner=profile))
        return
    if profile.is_deferred:
        write_spark_job(plan, args.out, profile, args.until, work=args.work)
        print_message(
            "Wrote the job. Run its submit.sh, and then publish the corpus by building again with --runner local"
        )
        return
    with exit_on_signals():  # a container ends with this process, before the driver could cancel a cluster's job
        manifest = build(
            plan, args.out, work=args.work, force=args.force, runner=profile, until=args.until, verbose=args.verbose
        )
    statistics = corpus_statistics(args.out)
    vocabulary_warnings = [item["message"] for item in statistics["attention"] if item["kind"] == "short_vocabulary"]
    for warning in (*manifest.warnings, *vocabulary_warnings):
        print_message(f"warning: {warning}")
    print_sources(statistics)
    print_message(f"To see inside the corpus, open {args.out.rstrip('/')}/{REPORT}")
