"""A real ROCm from Debian, on made-up machines whose kernel driver is a mock."""

from pathlib import Path

COMPILE_FOR_EACH_GPU = Path(__file__).with_name("compile_for_each_gpu.py")
