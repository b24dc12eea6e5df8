"""The version of the job format."""

from netconf.config.errors import InputError
from netconf.config.tree import Block, Scalar

FORMAT_VERSION = 1


def refuse_newer_format(job: Block) -> None:
    """Call it before the schema sees the job, and complains of each field that is new."""
    for value in job.values("format_version"):
        if isinstance(value, Scalar) and value.text.isdecimal() and float(value.text) > FORMAT_VERSION:
            found = f"expected format_version {FORMAT_VERSION}, found {value.text[:20]}"
            raise InputError(f"{value.origin}: this job is for a newer netconf: {found}; upgrade netconf")
