"""An overlay that adds a framework and an extension of torch. `SITE` stands for the URL of their index."""

OVERLAY = """
schema = 2
checked = 2026-12-25

[[source]]
id = "site"
kind = "index"
url = "SITE"
evidence = "reported"
cite = "our cluster"

# A framework that links the host's ROCm, with a companion that is built along with it.
[[family]]
name = "flow"
title = "Flow"
evidence = "reported"
cite = "our cluster"

[[role]]
name = "flow"
family = "flow"
part = "core"
gpu_code = true
evidence = "reported"
cite = "our cluster"

[[role]]
name = "flow-text"
family = "flow"
part = "companion"
pairs = { with = "flow", by = "same-release" }
evidence = "reported"
cite = "our cluster"

[[package]]
name = "flow"
role = "flow"
untagged = "cuda"
evidence = "reported"
cite = "our cluster"

[[package]]
name = "flow-text"
role = "flow-text"
evidence = "reported"
cite = "our cluster"

[[build]]
packages = { flow = "2.0+rocm6.2", flow-text = "2.0" }
source = "site"
runtime = "host"
built_for = "6.2"
rocm = "6.2..6.4"
gfx = ["gfx90a"]
sonames = ["libamdhip64.so.6"]
evidence = "reported"
cite = "our cluster"

[[build]]
packages = { flow = "3.0+rocm7.0", flow-text = "3.0" }
source = "site"
runtime = "host"
built_for = "7.0"
rocm = "7.0..7.2"
gfx = ["gfx90a", "gfx942"]
sonames = ["libamdhip64.so.7"]
evidence = "reported"
cite = "our cluster"

# An extension of torch, whose metadata does not say which torch it was built against.
[[role]]
name = "kernels"
family = "torch"
part = "extension"
gpu_code = true
pairs = { with = "torch", by = "listed" }
evidence = "reported"
cite = "our cluster"

[[package]]
name = "kernels"
role = "kernels"
untagged = "cuda"
evidence = "reported"
cite = "our cluster"

[[build]]
packages = { kernels = "1.0+rocm6.2" }
source = "site"
runtime = "follows"
gfx = ["gfx90a"]
enforces.kernels = ["torch==2.5.*"]
evidence = "reported"
cite = "our cluster"

[[build]]
packages = { kernels = "1.1+rocm6.4" }
source = "site"
runtime = "follows"
gfx = ["gfx90a"]
enforces.kernels = ["torch==2.8.*"]
evidence = "reported"
cite = "our cluster"
"""
