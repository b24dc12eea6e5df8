from tests.jobs import empty_working_folder  # noqa: F401
