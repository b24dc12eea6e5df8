import json

import pytest

import netconf
from netconf.config.extras import import_extra


def test_a_library_that_is_there_is_imported():
    assert import_extra("json", "text", "reading JSON") is json


def test_a_missing_library_is_named_with_its_extra():
    with pytest.raises(netconf.InputError, match=r'reading tapes needs no_such_library: run pip install ".\[tape\]"'):
        import_extra("no_such_library", "tape", "reading tapes")
