"""The bundled example jobs."""

from pathlib import Path

from netconf.config.errors import InputError, suggest
from netconf.config.tree import printable

_PACKAGE = Path(__file__).parent.parent
_FOLDER = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"  # wheel, or checkout


def bundled_models() -> dict[str, str]:
    """Each model's name, and the comment on its first line."""
    paths = sorted(_FOLDER.glob("*.prototxt"))
    return {path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ") for path in paths}


def model_path(name: str) -> Path:
    if name not in (names := bundled_models()):
        raise InputError(f"no bundled model is named {name!r}{suggest(name, names)}")
    return _FOLDER / f"{name}.prototxt"


def write_model(name: str, destination: Path, force: bool = False) -> None:
    write_new(destination, model_path(name).read_bytes(), force)


def write_new(destination: Path, content: bytes, force: bool) -> None:
    """A file that is already there is replaced only by `force`, unless it is the same."""
    name = printable(str(destination))
    try:
        if not (destination.is_file() and destination.read_bytes() == content):
            with destination.open("wb" if force else "xb") as file:
                file.write(content)
    except FileExistsError:
        raise InputError(f"{name} already exists; choose a name with -o, or replace it with --force") from None
    except OSError as error:
        raise InputError(f"cannot write {name}: {error.strerror}") from None
