"""The step that writes augmented copies of a data directory as audio."""

from pathlib import Path

from pyspk.data.datadir import DataDir
from pyspk.data.entries import check_programs
from pyspk.data.parallel import Jobs
from pyspk.data.writing import write_data_dir
from pyspk.features.augment import augmented_labels
from pyspk.features.tasks import augment_parameters, augment_task
from pyspk.jobs.launchers import JobOptions
from pyspk.jobs.outputs import check_outputs
from pyspk.training.recipe_config import Config
from pyspk.util.errors import UserError


def augment_audio(config: Config, data: DataDir, target: Path, options: JobOptions) -> None:
    """Write a data directory of all the copies, with their audio as WAV files inside it."""
    if not config.augment.makes_copies:
        raise UserError("the config asks for no copies: set augment.speeds or augment.copies.")
    check_outputs([target], [data.path])
    check_programs(data, Path())
    labels = augmented_labels(data, config.augment)
    parameters = augment_parameters(config.augment, config.data.seed)
    parameters |= {"rate": config.features.options().rate, "channel": config.data.channel}
    jobs = Jobs(augment_task, parameters, data, target / "wav" / "copies", target, options)
    jobs.run()
    jobs.report_skipped(target / "skipped")
    files = jobs.merged_table(".scp")
    write_data_dir(DataDir(labels | {"wav.scp": files}, target).subset(files), target)
    jobs.remove_earlier_batches()
