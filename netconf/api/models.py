"""The bundled example jobs."""

from pathlib import Path

from netconf.config.errors import InputError, suggest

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
