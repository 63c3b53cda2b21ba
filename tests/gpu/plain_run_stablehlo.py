"""Runs the modules of `write_stablehlo.py` on JAX's default device, and compares their results.

`python tests/gpu/plain_run_stablehlo.py FILE` needs JAX, and neither tfdsl nor TensorFlow.
"""

import gzip
import pickle
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.extend
import numpy as np

RELATIVE = {"float16": 5e-3, "bfloat16": 3e-2}


def difference(got, wanted, is_elementwise):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return f"{got.dtype}{got.shape} for {wanted.dtype}{wanted.shape}"
    if got.dtype.kind in "biu":
        is_close = got == wanted
    else:
        relative = RELATIVE.get(got.dtype.name, 1e-4)
        got, wanted = (x.astype(complex if x.dtype.kind == "c" else float) for x in (got, wanted))
        # A sum is rounded in proportion to its terms, for which the largest result stands.
        scale = 0 if is_elementwise else abs(wanted[np.isfinite(wanted)]).max(initial=0)
        is_close = np.isclose(got, wanted, relative, max(relative * scale, 1e-6), equal_nan=True)
    if not is_close.all():
        return f"{got[~is_close][:3]} for {wanted[~is_close][:3]}"
    return None


def problem_of(row):
    group, _, text, inputs, results = row
    try:
        backend = jax.extend.backend.get_backend()
        options = jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)
        module = backend.compile_and_load(text, jax.devices()[:1], options)
        outputs = module.execute([jax.device_put(x) for x in inputs])
        pairs = zip(map(np.asarray, outputs), results, strict=True)
        found = (difference(*pair, group == "special values") for pair in pairs)
        return "; ".join(f"result {i}: {each}" for i, each in enumerate(found) if each)
    except (RuntimeError, ValueError) as error:
        return str(error)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with gzip.open(sys.argv[1]) as file:
        rows = pickle.load(file)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    with ThreadPoolExecutor() as pool:
        problems = list(pool.map(problem_of, rows))
    equal = Counter()
    for (group, name, *_), problem in zip(rows, problems, strict=True):
        equal[group] += not problem
        if problem:
            print(f"{group}: {name}: {problem[:300]}")
    for group, count in Counter(row[0] for row in rows).items():
        print(f"{group}: {equal[group]} of {count} are equal")
    sys.exit(any(problems))
