name: It ran, or failed, on my GPU
description: Help the matrix with what you saw on real hardware.
title: "GPU report: "
body:
  - type: textarea
    id: record
    attributes:
      label: Record
      description: >-
        Paste the output of `rocmpin run -- rocmpin doctor --report`.
        It has versions and the probe's result, and no name or path of yours.
      render: toml
    validations:
      required: true
  - type: textarea
    id: more
    attributes:
      label: Anything else
      description: Did a real job run too? If something failed, what was the error?
