"""Time the first calls after installing, with an empty folder of kernels."""

import os
import tempfile
import time

import numpy as np
import torch


def timed(label, work):
    start = time.process_time()
    work()
    print(f"| {label} | {time.process_time() - start:.1f} |", flush=True)


def main():
    import genbounds as gb  # only now, since numba reads its folder's name on import

    data, model = gb.load_dataset("mnist-5k").train, gb.mlp([784, 128, 10])
    x, y = data.x, data.y

    plan = {"order": np.arange(200), "step_sizes": np.full(200, 1e-3)}
    swap = {"index": 0, "replacement": (x[1], y[1])}
    works = {
        "200 steps of SGD": lambda: gb.train_sgd(model, x, y, **plan),
        "200 steps of twins": lambda: gb.train_twins(model, x, y, **swap, **plan),
    }
    print("| call, in this order | CPU seconds |\n|---|--:|")
    for label, work in works.items():
        timed(label, work)
    timed("both again", lambda: [work() for work in works.values()])


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        main()
