import zipfile

import pytest

from netconf.config.errors import InputError
from netconf.data.readers.npz import open_npz


@pytest.mark.parametrize(
    ("member", "advice"), [("xl/workbook.xml", "as CSV"), ("mimetype", "as CSV"), ("cat/1.jpg", "unpack it")]
)
def test_a_zip_without_arrays_is_named_for_what_it_is(tmp_path, member, advice):
    with zipfile.ZipFile(tmp_path / "file", "w") as archive:
        archive.writestr(member, "")
    with pytest.raises(InputError, match=advice):
        open_npz(tmp_path / "file", has_label=True)
