"""datatrove's four MinHash stages on a folder of JSONL files. dedup.py runs this with datatrove's own Python.

It prints the seconds of each stage and the number of documents removed. In datatrove's favour, the last stage
writes no documents and start-up is not timed.
"""

import json
import sys
import time
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader


def main(documents: str, out: str, workers: int) -> None:
    config = minhash.MinhashConfig(num_buckets=14, hashes_per_bucket=8, n_grams=5)
    signatures, buckets, removed = (f"{out}/{name}" for name in ("signatures", "buckets", "removed"))
    stages = {
        "signatures": ([JsonlReader(documents), minhash.MinhashDedupSignature(signatures, config=config)], workers),
        "buckets": ([minhash.MinhashDedupBuckets(signatures, buckets, config=config)], config.num_buckets),
        "cluster": ([minhash.MinhashDedupCluster(buckets, removed, config=config)], 1),
        "filter": ([JsonlReader(documents), minhash.MinhashDedupFilter(removed)], workers),
    }
    seconds = {}
    for name, (steps, tasks) in stages.items():
        start = time.perf_counter()
        LocalPipelineExecutor(steps, tasks=tasks, workers=min(tasks, workers), logging_dir=f"{out}/logs/{name}").run()
        seconds[name] = time.perf_counter() - start
    dropped = sum(file.stat().st_size for file in Path(removed).glob("*.remove")) // 4  # a uint32 for each
    print(json.dumps({"seconds": seconds, "dropped": dropped}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
