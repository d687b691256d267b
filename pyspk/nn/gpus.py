"""Whether there is a GPU, without the seconds that importing torch takes."""

import os
from pathlib import Path


def has_nvidia_gpu() -> bool:
    """Whether this process was given one. torch may still be unable to use it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):  # The last is Slurm's.
        return False
    under_wsl = Path("/usr/lib/wsl/lib/libcuda.so.1").exists()
    return under_wsl or any(os.access(device, os.R_OK | os.W_OK) for device in Path("/dev").glob("nvidia[0-9]*"))
