"""Running a file of the user's own layers. Only the command line's `--layers` leads here; a job never does."""

import contextlib
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path

from netconf.config.errors import Error, InputError
from netconf.config.paths import exists, expand_home, suggest_file
from netconf.config.tree import printable
from netconf.layers.numpy_layer import describe_exception
from netconf.layers.registry import user_classes


def load_layer_file(file: str) -> None:
    path, name = expand_home(file), printable(file)
    if not exists(path):
        raise InputError(f"--layers {name}: no such file{suggest_file([path])}")
    known = dict(user_classes)
    try:
        _run(path)
    except SyntaxError as error:
        raise InputError(
            f"{printable(error.filename or file)}:{error.lineno or 1}: not valid Python: {error.msg}"
        ) from None
    except Error as error:
        raise InputError(f"{name}: {error}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{name}: running it raised {describe_exception(error, str(path))}") from error
    if user_classes == known:
        raise InputError(f'{name}: expected a class under @netconf.register("name"), found none')


def _run(path: Path) -> None:
    name = f"netconf_layers_{path.stem}"  # under its own name, wave.py would hide Python's `wave`
    spec = ModuleSpec(name, SourceFileLoader(name, str(path)))
    module = sys.modules[name] = module_from_spec(spec)
    module.__file__ = str(path)
    with contextlib.redirect_stdout(sys.stderr):  # standard output is for --json
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
