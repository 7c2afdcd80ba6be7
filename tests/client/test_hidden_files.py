"""Every upload, import and export omits hidden files, and names them."""

import json
from pathlib import Path

import pytest

from abcboard import InputError, Model
from tests.inputs.zips import zipped
from tests.support.exports import (
    SECRET,
    SOURCE,
    export_members,
    finish_small_run,
    import_members,
    read_zip_members,
    write_hidden_files,
)
from tests.support.user import command


def test_archive_upload_omits_and_names_hidden_files(server):
    hidden_names = [".env", ".git/config", ".git/HEAD", ".ssh/id_rsa", "lib/.netrc", ".größe"]
    files = {f"lab/{name}": SECRET for name in hidden_names} | {"lab/model.py": SOURCE}
    response = server.api.post("/models/archive", files={"file": ("lab.zip", zipped(files))})
    assert server.get(f"/models/{response.json()['id']}")["files"] == ["model.py"]
    expected = ["lab/.env", "lab/.git", "lab/.größe", "lab/.ssh", "lab/lib/.netrc"]
    assert response.json()["omitted_files"] == expected
    assert "'lab/.env', 'lab/.git'" in response.headers["Abcboard-Warning"]


def test_model_edit_omits_hidden_files_of_base(server):
    base_id = server.upload_model(SOURCE, "stored with secrets")
    write_hidden_files(server.data / "models" / base_id / "code")
    model = server.post("/models", {"name": "edited", "source": SOURCE, "base": base_id})
    assert server.get(f"/models/{model['id']}")["files"] == ["model.py"]
    assert model["omitted_files"] == [".env", ".ssh"]


@pytest.mark.parametrize(
    "model",
    [
        Model("lab"),
        Model("lab/model.py", include=["*"]),
        Model("lab/model.py", include=[".*", ".ssh/*"]),
    ],
    ids=["directory", "wildcard", "explicit"],
)
def test_client_upload_omits_and_names_hidden_files(client, server, caplog, model):
    Path("lab").mkdir()
    Path("lab/model.py").write_text(SOURCE)
    write_hidden_files(Path("lab"))
    assert server.get(f"/models/{model.upload(client.connection)}")["files"] == ["model.py"]
    # The prefix shows that the client omitted them, so they never reached the network.
    (message,) = caplog.messages
    assert message.startswith(f"{model.source}: ")
    assert message.endswith("'.env', '.ssh'.")


def test_client_rejects_hidden_entry_file(client):
    Path(".model.py").write_text(SOURCE)
    with pytest.raises(InputError, match="hidden file"):
        Model(".model.py").upload(client.connection)


def test_export_of_stored_run_omits_and_names_hidden_files(connected, server):
    run_id = finish_small_run(server)
    code_directory = server.data / "runs" / run_id / "models/0/code"
    write_hidden_files(code_directory)
    (code_directory / "output").mkdir()
    stderr = command("export", run_id, "run.zip").stderr
    members = read_zip_members(Path("run.zip").read_bytes())
    assert not any(SECRET in content for content in members.values())
    code_names = [name for name in members if name.startswith("models/0/code")]
    assert code_names == ["models/0/code/model.py", "models/0/code/output/"]
    assert "'models/0/code/.env', 'models/0/code/.ssh'" in stderr
    assert (code_directory / ".env").read_bytes() == SECRET
    assert "models/0/code/.env" in command("import", "run.zip").stderr


def test_import_omits_and_names_hidden_files(server):
    expected = ["dataset/.netrc", "models/0/code/.git"]
    hidden_members = {"dataset/.netrc": SECRET, "models/0/code/.git/config": SECRET}
    source_id = server.run_to_completion(stop={"max_generations": 1})["id"]
    run_id = import_members(server, export_members(server, source_id) | hidden_members)
    assert not any((server.data / "runs" / run_id / path).exists() for path in expected)
    assert server.get(f"/runs/{run_id}")["omitted_files"] == expected


def test_stored_run_with_hidden_entry_file_exports_without_its_siblings(server):
    run_id = finish_small_run(server)
    model_directory = server.data / "runs" / run_id / "models/0"
    (model_directory / "code/.src").mkdir()
    (model_directory / "code/.src/token").write_bytes(SECRET)
    (model_directory / "code/model.py").rename(model_directory / "code/.src/model.py")
    metadata = json.loads((model_directory / "model.json").read_text())
    (model_directory / "model.json").write_text(json.dumps(metadata | {"file": ".src/model.py"}))
    members = export_members(server, run_id)
    assert SECRET not in members.values()
    assert server.get(f"/runs/{import_members(server, members)}/source")[0]["source"] == SOURCE
