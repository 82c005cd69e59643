name: rocm

on:
  schedule:
    - cron: "43 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  real-rocm:
    runs-on: ubuntu-latest
    timeout-minutes: 240
    container:
      # Debian, with a Python 3.12. The tests make mounts and a chroot, and need more room than the container has.
      image: python:3.12-bookworm
      options: --privileged --volume /mnt:/mnt
    env:
      TEST_ROCM_HOME: /mnt/rocm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: apt-get update && apt-get install --yes debootstrap
      - run: ./run-tests -m rocm --basetemp /mnt/tests
