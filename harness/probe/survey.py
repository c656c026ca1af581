"""Prints the GPUs that this process can reach, as JSON.

`cuda` asks the driver, and makes the GPUs whose UUIDs follow do some work. `nvml` gives the
driver's version and nvidia-smi's numbers; it is a call of its own, since NVML can crash.
"""

import ctypes
import json
import sys

from .driver import Driver, DriverError


def ask_cuda(exercise: "list[str]") -> "dict[str, object]":
    try:
        driver = Driver()
    except OSError:
        return {"gpus": [], "problem": "no NVIDIA driver (libcuda.so.1) is to be found"}
    try:
        driver.call("cuInit", 0)
        gpus = {device: driver.describe(device) for device in driver.devices()}
        missing = set(exercise) - {gpu["uuid"] for gpu in gpus.values()}
        if missing:
            raise DriverError("the driver no longer shows " + ", ".join(sorted(missing)))
        for device, gpu in gpus.items():
            if gpu["uuid"] in exercise:
                driver.exercise(device)
        return {"gpus": list(gpus.values()), "driver_cuda": driver.cuda_version()}
    except (DriverError, AttributeError) as error:
        return {"gpus": [], "problem": str(error)}


def ask_nvml() -> "dict[str, object]":
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    text, count = ctypes.create_string_buffer(96), ctypes.c_uint()
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(text, len(text)):
        return {}
    version = text.value.decode()
    indices = {}
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        handle = ctypes.c_void_p()
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
        if not failed and not nvml.nvmlDeviceGetUUID(handle, text, len(text)):
            indices[text.value.decode()] = index
    return {"driver": version, "indices": indices}


if __name__ == "__main__":
    print(json.dumps(ask_nvml() if sys.argv[1] == "nvml" else ask_cuda(sys.argv[2:])))
