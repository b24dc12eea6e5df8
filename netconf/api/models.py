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


def write_model(name: str, destination: Path) -> None:
    content = model_path(name).read_bytes()
    try:
        if not (destination.is_file() and destination.read_bytes() == content):
            with destination.open("xb") as file:
                file.write(content)
    except FileExistsError:
        raise InputError(f"{printable(str(destination))} already exists; move it, or choose a name with -o") from None
    except OSError as error:
        raise InputError(f"cannot write {printable(str(destination))}: {error.strerror}") from None
