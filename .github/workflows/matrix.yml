name: matrix

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:
    inputs:
      measure:
        description: Download the wheels and read them again
        type: boolean

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install .
      - run: rocmpin matrix check
      - run: rocmpin matrix verify --strict ${{ inputs.measure && '--measure' || '' }}
