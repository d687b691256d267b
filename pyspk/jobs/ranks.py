"""This process's place among those that torchrun or srun started."""

import os
import sys

# Each launcher's sign of itself, its variable for the rank, and that for the number of ranks. RANK and WORLD_SIZE alone
# prove nothing: containers and earlier runs leave them behind.
_TORCHRUN = ("TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE")
_SRUN = ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
JOB_VARIABLE = "PYSPK_JOB"


def usable_cores() -> int:
    """Within this process's affinity and its container's CPU quota."""
    import joblib  # It is slow to import.

    return joblib.cpu_count()


def thread_count() -> int:
    """Launchers share the cores among their jobs through OMP_NUM_THREADS."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(given), 1) if given.isdecimal() else usable_cores()


def under_torchrun() -> bool:
    return all(name in os.environ for name in _TORCHRUN)


def rank_and_size() -> tuple[int, int]:
    for variables in (_TORCHRUN, _SRUN):
        if all(name in os.environ for name in variables):
            _, rank, size = variables
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def own_gpu(count: int) -> int:
    """Which of `count` GPUs this process takes. Jobs share them in turn; a rank under torchrun needs one to itself."""
    if under_torchrun():
        return int(os.environ.get("LOCAL_RANK", 0))
    if JOB_VARIABLE in os.environ:
        return (int(os.environ[JOB_VARIABLE]) - 1) % count
    return int(os.environ.get("SLURM_LOCALID", 0)) % count


def restart_under_torchrun(processes: int) -> None:
    """Replace this process by torchrun, which runs the same command `processes` times."""
    if processes == 1 or under_torchrun():
        return
    torchrun = ["-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={processes}"]
    meeting_place = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["--module", "--", "pyspk", *sys.argv[1:]]
    os.execv(sys.executable, [sys.executable, "-P", *torchrun, *meeting_place, *command])
