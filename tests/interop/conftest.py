from importlib.util import find_spec

from tests.jobs import empty_working_folder  # noqa: F401

collect_ignore_glob = [] if find_spec("onnxruntime") else ["test_onnx_*.py"]  # they need the onnx extra
