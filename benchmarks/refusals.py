"""Time refusals with a warm cache, from the command's start to its last offer. docs/evidence.md has the figures.

Ordinary packages come from pip's default index, and the vendors' builds from the tests' replica on loopback. Run it on
a machine with no ROCm, or the requests that name only a GPU will find that ROCm.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from run import ROCMPIN, children_cpu, compile_everything

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.replica import Replica

TARGETS = ["--rocm 6.0", "--rocm 6.3", "--rocm 7.2", "--gfx gfx90a"]
REQUESTS = {
    "minimums on a recent JAX": "jax>=0.7 flax>=0.11 equinox>=0.13 optax>=0.2.4 orbax-checkpoint>=0.11.20 numba tqdm",
    "vLLM through an extra": "trl[vllm]==0.19.0 transformers==4.53.0 accelerate datasets>=3 bitsandbytes wandb",
    "JAX and torch, both pinned": "jax[cuda12]==0.5.3 flax==0.10.4 chex==0.1.89 torch==2.7.1 transformers==4.53.0 rich",
    "JAX pins of 2023": "jax==0.4.13 flax==0.7.0 optax==0.1.5 chex==0.1.7 numpy==1.24.3",
    "torch pins that clash": "torch==2.5.1 torchvision==0.19.1 diffusers==0.31.0 accelerate einops",
}


def lock(command: Sequence[str], env: Mapping[str, str]) -> tuple[float, float, dict]:
    """Seconds on the wall, seconds of CPU, and the report."""
    start, cpu_before = time.perf_counter(), children_cpu()
    done = subprocess.run([*command, "--format", "json"], env=env, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    return time.perf_counter() - start, children_cpu() - cpu_before, json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rocmpin-benchmark-refusals"))
    options = parser.parse_args()
    compile_everything()
    env = {**os.environ, "ROCMPIN_MIRROR": " ".join(Replica().mirrors), "ROCMPIN_CACHE_DIR": str(options.cache)}
    print("| request | target | offers | wall | CPU |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "requirements.txt")
        for name, lines in REQUESTS.items():
            file.write_text("\n".join(lines.split()))
            for target in TARGETS:
                command = [*ROCMPIN, "lock", "-r", str(file), "--python-version", "3.11", *target.split()]
                *_, report = lock(command, env)  # fills the cache
                if report["verdict"] == "error":
                    walls, cpus, _ = zip(*(lock(command, env) for _ in range(options.runs)), strict=True)
                    times = f"{statistics.median(walls):.1f} s | {statistics.median(cpus):.1f} s"
                    print(f"| {name} | `{target}` | {len(report['alternatives'])} | {times} |", flush=True)


if __name__ == "__main__":
    main()
