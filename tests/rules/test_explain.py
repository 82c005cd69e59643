import pytest

from rocmpin.audit import logfile
from support.replica import MATRIX


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        (
            "[rank3]: \x1b[31mXlaRuntimeError\x1b[0m: INTERNAL: unable to find \x1b[1mld.lld\x1b[0m in PATH",
            "xla-needs-rocm-path",
        ),
        ("12: Failed to launch ROCm kernel: redzone_checker with block dimensions: hipError_t(303)", "autotuner-crash"),
        (
            'File "triton/runtime/driver.py"\nImportError: libamdhip64.so.6: cannot open shared object file',
            "triton-hip-major",
        ),
        ("jax_rocm60_plugin/_prng.so: undefined symbol: hipGetLastError", "plugin-unlinked"),
        ("RuntimeError: jaxlib is version 0.4.23, but this version of jax requires version >= 0.4.27.", "jaxlib-skew"),
        ("No FFI handler registered for hipsolver_gesvd_ffi on a platform ROCM", "plugin-not-found"),
        ('"hipErrorNoBinaryForGpu: Unable to find code object for all current devices!"', "gfx-missing"),
        ("AssertionError: Torch not compiled with CUDA enabled", "cpu-build"),
        ("version `hip_6.2' not found (required by libtorch_hip.so)", "rocm-too-old"),
        ("version `GLIBCXX_3.4.30' not found (required by /opt/rocm/lib/libamdhip64.so.6)", "libstdcxx-too-old"),
        ("xla_rocm_plugin.so: libnuma.so.1: cannot open shared object file", "library-missing"),
        ("RuntimeError: No HIP GPUs are available", "no-gpu"),
        ("UserWarning: Failed to initialize NumPy: _ARRAY_API not found", "torch-numpy2"),
        ("ERROR: No matching distribution found for pytorch-triton-rocm==3.1.0", "not-on-index"),
    ],
)
def test_an_error_leads_to_its_rule(rocmpin, log, rule):
    assert rule in rocmpin("explain --format json", stdin=log).rules()
    assert rule in rocmpin("explain --format json", stdin=log.encode("utf-16")).rules()


@pytest.mark.parametrize(
    "log",
    [
        "",
        "ValueError: shapes (3,) and (4,) not aligned",
        "libGL.so.1: cannot open shared object file",
        "librockchip_mpp.so.1: cannot open shared object file",
        "torch.OutOfMemoryError: HIP out of memory.",
        "ERROR: No matching distribution found for torch-scatter",
        "version `GLIBC_2.34' not found (required by /usr/bin/node)",
    ],
)
def test_an_error_that_is_not_ours_gets_no_guess(rocmpin, log):
    result = rocmpin("explain --format json", stdin=log)
    assert (result.status, result.json["findings"]) == (0, [])


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("libamd_comgr.so.2 => not found", "comes with ROCm 5.4 to 6.3; ROCm 6.4 to 10.2 does not have it"),
        ("Could not load dynamic library 'librocblas.so.3'", "comes with ROCm 5.6 to 5.7"),
        ("libhipblas.so.9: cannot open shared object file", "libhipblas.so.3 comes with ROCm 7.0 to 10.2"),
        ("librocrand.so.1: cannot open shared object file", "ROCm library that the matrix has no row for"),
    ],
)
def test_a_missing_soname_is_traced_to_its_releases(rocmpin, line, said):
    assert said in rocmpin("explain --format json", stdin=line).finding("soname-missing")["message"]


def test_a_log_is_streamed_and_lines_are_counted_across_chunks(rocmpin, monkeypatch):
    monkeypatch.setattr(logfile, "_BLOCK_SIZE", 64)
    log = b"step \xff\n" * 500 + b"x" * 5000 + b" Found no NVIDIA driver on your system\n" * 2
    (finding,) = rocmpin("explain --format json", stdin=log).json["findings"]
    assert (finding["rule"], finding["line"]) == ("cuda-build", 501)


def test_every_rule_can_be_asked_about(rocmpin):
    for rule in MATRIX.rules.values():
        result = rocmpin("explain", rule.id)
        assert (result.status, rule.fix in result.out, rule.evidence.kind in result.out) == (0, True, True)
    assert "did you mean triton-hip-major" in rocmpin("explain triton-hip").err
    assert rocmpin("explain gone.log").status == 2
