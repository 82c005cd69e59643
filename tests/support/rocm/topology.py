"""The files of /sys and /dev by which the amdgpu driver shows its GPUs. Node 0 is the CPU, and each GPU is one more."""

import os

from support.hosts import write

# These three must agree with kfd.c.
FIRST_GPU_ID = 1001
FIRST_RENDER_MINOR = 128
MEMORY_PER_GPU = 2 << 30

_TOPOLOGY = "devices/virtual/kfd/kfd/topology"
_AMD = 0x1002
_COMPUTE_UNITS = 4
_SYSTEM_MEMORY, _PUBLIC_GPU_MEMORY = 0, 1
_PCI_EXPRESS = 2


def write_machine(directory, gpus):
    """Make `sys` and `dev` in the directory, for GPUs that are named as in `gfx90a`."""
    topology = directory / "sys" / _TOPOLOGY
    write(topology / "generation_id", "1\n")
    _properties(topology / "system_properties", platform_oem=0, platform_id=0, platform_rev=1)
    _cpu_node(topology / "nodes/0", len(gpus))
    for index, gfx in enumerate(gpus):
        _gpu_node(topology / f"nodes/{index + 1}", index, gfx)
        _link(topology / f"nodes/0/io_links/{index}", 0, index + 1)
        write(directory / f"dev/dri/renderD{FIRST_RENDER_MINOR + index}")
    if gpus:
        write(directory / "dev/kfd")
    write(directory / "sys/module/amdgpu/initstate", "live\n")
    (directory / "sys/class/kfd").mkdir(parents=True)
    (directory / "sys/class/kfd/kfd").symlink_to("../../devices/virtual/kfd/kfd")


def _cpu_node(node, gpu_count):
    write(node / "gpu_id", "0\n")
    write(node / "name", "\n")
    counts = {"mem_banks_count": 1, "caches_count": 0, "io_links_count": gpu_count, "p2p_links_count": 0}
    _properties(node / "properties", cpu_cores_count=os.cpu_count(), simd_count=0, gfx_target_version=0, **counts)
    _properties(node / "mem_banks/0/properties", heap_type=_SYSTEM_MEMORY, size_in_bytes=16 << 30, width=64)


def _gpu_node(node, index, gfx):
    major, minor, stepping = int(gfx[3:-2]), int(gfx[-2], 16), int(gfx[-1], 16)
    is_rdna = major >= 10  # with waves of 32 threads, where GCN and CDNA have 64
    simds_per_unit = 2 if is_rdna else 4
    first_simd = 0x80000000 + (index + 1) * 0x1000
    write(node / "gpu_id", f"{FIRST_GPU_ID + index}\n")
    write(node / "name", "ip discovery\n")
    _properties(
        node / "properties",
        gfx_target_version=major * 10000 + minor * 100 + stepping,
        vendor_id=_AMD,
        device_id=0x7F00 + index,  # no real card's, so that the runtime goes by the version above
        unique_id=0xABC0 + index,
        location_id=(index + 1) << 8,
        drm_render_minor=FIRST_RENDER_MINOR + index,
        cpu_cores_count=0,
        simd_count=_COMPUTE_UNITS * simds_per_unit,
        simd_per_cu=simds_per_unit,
        simd_id_base=first_simd,
        cu_per_simd_array=_COMPUTE_UNITS,
        array_count=1,
        simd_arrays_per_engine=1,
        num_xcc=1,
        wave_front_size=32 if is_rdna else 64,
        max_waves_per_simd=16 if is_rdna else 8,
        max_slots_scratch_cu=32,
        lds_size_in_kb=64,
        max_engine_clk_fcompute=2400,
        num_cp_queues=8,
        num_sdma_engines=2,
        num_sdma_queues_per_engine=6,
        fw_version=550,
        sdma_fw_version=24,
        capability=0x2280,  # doorbells of the current kind, and watch points
        mem_banks_count=1,
        caches_count=2,
        io_links_count=1,
        p2p_links_count=0,
    )
    memory = {"heap_type": _PUBLIC_GPU_MEMORY, "size_in_bytes": MEMORY_PER_GPU, "width": 384, "mem_clk_max": 1249}
    _properties(node / "mem_banks/0/properties", **memory)
    for level, kilobytes in ((1, 32), (2, 6144)):
        cache = {"level": level, "size": kilobytes, "cache_line_size": 128, "type": 9, "sibling_map": "1,1,1,1"}
        _properties(node / f"caches/{level - 1}/properties", processor_id_low=first_simd, **cache)
    _link(node / "io_links/0", index + 1, 0)


def _link(directory, start, end):
    speeds = {"weight": 20, "min_bandwidth": 312, "max_bandwidth": 32000}
    _properties(directory / "properties", type=_PCI_EXPRESS, node_from=start, node_to=end, flags=1, **speeds)


def _properties(path, **values):
    write(path, "".join(f"{name} {value}\n" for name, value in values.items()))
