"""Training in float32, against the same with each product in bfloat16."""

import statistics
import time

import tfdsl as td
from benchmarks.overheads import seconds
from benchmarks.speed import with_tfdsl, workloads


def narrow(layer):
    return lambda x, *rest: td.astype(layer(td.astype(x, td.BFloat16), *rest), td.Float32)


class xp(with_tfdsl.xp):
    dense, conv = narrow(with_tfdsl.xp.dense), narrow(with_tfdsl.xp.conv)
    lstm, attend = narrow(with_tfdsl.xp.lstm), narrow(with_tfdsl.xp.attend)


if __name__ == "__main__":
    for name, work in workloads.TRAINING.items():
        runs, losses = [with_tfdsl.train(work, "fit", each) for each in (with_tfdsl.xp, xp)], []
        for run in runs:
            losses.append(run())
            settled = time.perf_counter() + 6
            while time.perf_counter() < settled:
                run()
        pairs = [[seconds(run) for run in runs] for _ in range(15)]
        ratio = statistics.median(wide / half for wide, half in pairs)
        print(f"{name}: {ratio:.2f} times as fast; loss {losses[1]:.4f} for {losses[0]:.4f}")
