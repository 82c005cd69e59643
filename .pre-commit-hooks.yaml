- id: rocmpin-audit
  name: rocmpin audit
  description: Check dependency and lock files against the ROCm compatibility matrix.
  entry: rocmpin audit
  language: python
  files: (^|/)((requirements|constraints)[^/]*\.(txt|in)|pylock[^/]*\.toml|(uv|poetry|pdm|Pipfile|pixi)\.lock|environment[^/]*\.ya?ml)$
