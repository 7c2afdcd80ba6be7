import io
import os
import stat
import zipfile

import pytest

from abcboard_core.errors import InputError
from abcboard_core.readers.archive import extract_archive
from abcboard_core.readers.model_archive import unpack_model
from tests.inputs.zips import zipped


def make_member(name, mode):
    info = zipfile.ZipInfo(name)
    info.external_attr = mode << 16
    return info


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "inside").mkdir()
    return tmp_path / "inside"


@pytest.mark.parametrize(
    "name", ["../out.py", "a/../../out.py", "..\\out.py", "C:/out.py", "{}/out.py"]
)
def test_extraction_rejects_path_outside_output_directory(name, output_directory):
    with pytest.raises(InputError, match="outside"):
        extract_archive(
            io.BytesIO(zipped({name.format(output_directory.parent): ""})), output_directory
        )
    assert list(output_directory.parent.rglob("*")) == [output_directory]


def test_extraction_rejects_symlink(output_directory):
    content = zipped({make_member("up", stat.S_IFLNK | 0o777): "..", "up/out.py": ""})
    with pytest.raises(InputError, match="'up' is a link"):
        extract_archive(io.BytesIO(content), output_directory)
    assert list(output_directory.parent.rglob("*")) == [output_directory]


def test_extraction_keeps_executable_bit_and_skips_macos_metadata(output_directory):
    files = {make_member("bin/sim", 0o100755): "", "a.txt": "", "__MACOSX/._a.txt": "", "out/": ""}
    extract_archive(io.BytesIO(zipped(files)), output_directory)
    assert sorted(path.name for path in output_directory.iterdir()) == ["a.txt", "bin", "out"]
    assert os.access(output_directory / "bin/sim", os.X_OK)
    assert not os.access(output_directory / "a.txt", os.X_OK)


@pytest.mark.parametrize(
    ("names", "entry", "file", "function"),
    [
        (["main.py", "lib.py"], "main.py:run", "main.py", "run"),
        (["main.py", "lib.py"], "", "main.py", None),
        (["top/sim.py", "top/a.csv"], "", "sim.py", None),
        (["top/main.py", "top/lib.py"], "./main.py", "main.py", None),
        (["top/main.py", "top/lib.py"], "top/main.py", "top/main.py", None),
        (["top\\src\\a.py", "top\\b.py"], "src\\a.py", "src/a.py", None),
    ],
)
def test_entry_file_is_resolved_for_any_archive_layout(
    names, entry, file, function, output_directory
):
    model, _ = unpack_model(
        io.BytesIO(zipped(dict.fromkeys(names, ""))), output_directory, "m", entry
    )
    assert (model.file, model.function) == (file, function)
    assert (model.directory / model.file).is_file()


@pytest.mark.parametrize("entry", ["", "c.py", "../a.py", "/a.py", "notes.txt"])
def test_invalid_entry_error_lists_python_files(entry, output_directory):
    (output_directory.parent / "a.py").touch()
    content = zipped({"a.py": "", "b.py": "", "notes.txt": ""})
    with pytest.raises(InputError, match=r"^entry: .* It has a\.py, b\.py"):
        unpack_model(io.BytesIO(content), output_directory, "m", entry)
