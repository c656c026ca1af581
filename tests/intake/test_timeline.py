"""Errors, GPUs and builds that a report only tells of."""

import pytest

from tests.intake.reports import FAILED, diagnosed

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
NO_MEMORY = "RuntimeError: CUDA out of memory"
INSUFFICIENT = "CUDA driver version is insufficient for CUDA runtime version"
MISSING = "libcublasLt.so.11: cannot open shared object file: No such file or directory"
STATUS = "CUDNN_STATUS_EXECUTION_FAILED"

# fmt: off
REPORTS = {
    "denied": (f"{FAILED}\nIt may mean \"{INSUFFICIENT}\", but I never see that", "unknown", {"error": STATUS}),
    "past": (f"I used to get \"{NO_KERNEL}\".\n{FAILED}", "unknown", {"error": STATUS}),
    "another issue's": (f"Not the same as #1 ({NO_MEMORY}).\n{FAILED}", "unknown", {"error": STATUS}),
    "solved": (f"torch 1.4.0, RTX 3090\n{NO_KERNEL}\nI solved that with torch 1.9.0+cu111. Now I get:\n{FAILED}", "unknown", {"framework_version": "1.9.0", "gpu": "RTX 3090", "error": STATUS}),
    "not solved": (f"{NO_KERNEL}\nAn upgrade has not solved it, and now I get:\n{FAILED}", "gpu_unsupported", {}),
    "shared": (f"Other people also get {NO_MEMORY}", "out_of_memory", {}),
    "tried": (f"{FAILED}\nWhat I already tried:\n- torch 1.7.1 with CUDA 10.2\n\nSetup: RTX 3080, torch 1.13.1", "unknown", {"framework_version": "1.13.1", "cuda": None}),
    "only tried": (f"{FAILED}\nOn an RTX 3080. I already tried reinstalling torch 1.10.0+cu102", "gpu_unsupported", {}),
    "a colleague's GPU": (f"My colleague has an RTX 3090. Mine is a GTX 1080, torch 1.4.0\n{FAILED}", "unknown", {"gpu": "GTX 1080"}),
    "a GPU heard of": (f"torch 1.4.0\n{FAILED}\nI read that it happens on the RTX 3090. Would an A100 help?", "unknown", {"gpu": None}),
    "a GPU asked about": (f"torch 1.6.0\n{FAILED}\nIf it is an RTX 3090, that is why.", "unknown", {"gpu": None}),
    "the system's libraries": (f"torch 1.13.1+cu117, A100\n{FAILED}\nLD_LIBRARY_PATH=/usr/local/cuda/lib64. torch 1.12.1 works.", "unknown", {}),
    "the monitor's GPU": (f"On the A5000:\n{FAILED}\nGPU 0: GeForce GT 710\nGPU 1: NVIDIA RTX A5000", "unknown", {"gpu": "NVIDIA RTX A5000"}),
    "GTX for RTX": (f"torch 1.4.0, GTX 3090\n{FAILED}", "gpu_unsupported", {"gpu": "GTX 3090"}),
    "works elsewhere": (f"On my laptop it works with torch 1.13.1. Tesla T4, torch 2.1.0+cu121:\n{FAILED}", "unknown", {}),
    "another package's library": (f"[E:onnxruntime] with error: {MISSING}\n{FAILED}", "unknown", {}),
    "went on without it": (f"{MISSING}\nRuntimeError: CUDA error: an illegal memory access was encountered", "unknown", {}),
    "no driver at all": (f"nvidia-smi: command not found\nInternalError: {INSUFFICIENT}", "unknown", {}),
}
# fmt: on


@pytest.mark.parametrize(("report", "cause", "stated"), REPORTS.values(), ids=REPORTS)
def test_only_the_present_failure_decides(report, cause, stated):
    found = diagnosed(report)
    assert found.cause == cause
    assert {name: getattr(found.stated, name) for name in stated} == stated
