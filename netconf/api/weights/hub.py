"""Files on the Hugging Face hub, named as `hf://owner/model/file` or `hf://owner/model@revision/file`."""

import re
from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.tree import printable, quote

_SCHEME = "hf://"
_ADDRESS = re.compile(r"(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


def is_hub_address(name: object) -> bool:
    return isinstance(name, str) and name.startswith(_SCHEME)


def fetch(address: str) -> Path:
    """The file in the hub's own cache. It is downloaded if it is not there yet."""
    if not (parts := _ADDRESS.fullmatch(address.removeprefix(_SCHEME))):
        raise InputError(f"expected hf://owner/model/file, found {quote(address)}")
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(parts["repository"], parts["file"], revision=parts["revision"]))
    except errors.LocalEntryNotFoundError:
        reason = "the hub cannot be reached (or HF_HUB_OFFLINE is set), and the file is not in its cache"
    except errors.RepositoryNotFoundError:
        reason = "there is no such model, or it needs a login (hf auth login)"
    except errors.RevisionNotFoundError:
        reason = "the model has no such revision"
    except errors.EntryNotFoundError:
        reason = "the model has no such file"
    except Exception as error:  # the hub passes on those of its HTTP library, which differs between its versions
        reason = printable(" ".join(str(error).split()) or type(error).__name__)
    raise InputError(f"cannot download {quote(address)}: {reason}; if you have a copy, pass it with --weights")
