"""What `netconf convert` does."""

import copy
import logging
import os
from pathlib import Path
from typing import Any

from netconf.api.compact_text import compact_text
from netconf.api.opening import open_job
from netconf.api.output_files import check_free, output_path, write_whole
from netconf.config.errors import InputError
from netconf.config.paths import PathLike, exists, expand_home
from netconf.config.tree import printable, quote
from netconf.interop.caffe.tidying import tidy

_log = logging.getLogger(__name__)


def convert_job(path: PathLike, output: PathLike, force: bool = False, **reading: Any) -> dict[str, Any]:
    """Writes a Caffe net or solver as a netconf job, into which its caffemodels load."""
    job, target = open_job(path, **reading).job, output_path(output)
    if not job.foreign:
        raise InputError(f"{printable(str(job.path))}: expected a Caffe net or solver, found a netconf job")
    check_free(target, force, [path])
    message = copy.deepcopy(job.conf.message)
    tidy(job.conf, message)
    _keep_files_in_reach(message, job.path.parent, target.parent)
    write_whole(target, f"# Converted from Caffe's {quote(job.path.name)}.\n{compact_text(message)}".encode())
    _log.info("Wrote %s", printable(str(target)))
    return {"output": str(target), "layers": len(message.neuralnet.layer)}


def _keep_files_in_reach(job: Any, old_folder: Path, new_folder: Path) -> None:
    """A file that was found beside the old job has to be found from the new one."""

    def moved(name: str) -> str:
        if exists(expand_home(name)) or not exists(old_folder / name):
            return name
        return os.path.relpath((old_folder / name).resolve(), new_folder.resolve())

    job.checkpoint_path[:] = map(moved, list(job.checkpoint_path))
    for net in (job.neuralnet, *(test.neuralnet for test in job.extra_test)):
        for store in (layer.store_conf for layer in net.layer if layer.store_conf.batchsize):
            for field in filter(store.HasField, ("path", "mean_file")):
                setattr(store, field, moved(getattr(store, field)))
