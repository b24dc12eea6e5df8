"""Finding the checkpoint whose knowledge of the data goes with the weights that will be loaded."""

from netconf.api.opening import Opened, as_list, as_path
from netconf.data.job_data import Learnt
from netconf.train.checkpoint import Checkpoint, is_safetensors
from netconf.train.state import recall


def learnt_with(opened: Opened, weights: object) -> Learnt:
    """From the last checkpoint among `weights`, or else from the one that the job came with."""
    paths = [as_path(each, "weights") for each in as_list(weights)]
    checkpoints = (Checkpoint(path) for path in reversed(paths) if is_safetensors(path))
    return recall(next((each for each in checkpoints if each.progress), opened.checkpoint))
