from pathlib import Path

import pytest

from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Settings
from orchestrator.model.sample import Sample
from orchestrator.redaction.redactor import Redactor, is_hidden

ENVIRON = {"MY_TOKEN": "s3cr3t-value", "PROJECT": "apollo", "OMP_NUM_THREADS": "2"}


@pytest.fixture(autouse=True)
def _home(monkeypatch):
    monkeypatch.setenv("HOME", "/nfs/people/ak")
    monkeypatch.setenv("VERDIFF_CACHE_DIR", "/nfs/people/ak/.cache/verdiff")


@pytest.fixture
def redactor(_home):
    folders = {Path("/srv/my run"): "<run>"}
    return Redactor(folders, user="akowalski", host="gpu-07.corp.example", environ=ENVIRON)


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ('File "/nfs/people/ak/a.py"', 'File "~/a.py"'),
        ("/nfs/people/ak/.cache/verdiff/envs/x", "<cache>/envs/x"),
        ("file:///nfs/people/ak/a.whl", "file://~/a.whl"),
        ("/nfs/people/akira/a.py", "/nfs/people/akira/a.py"),
        ("/srv/my run/logs", "<run>/logs"),
        ("/scratch/akowalski/venv", "/scratch/<user>/venv"),
        ("C:\\Users\\akowalski\\a.py", "~\\a.py"),
        ("AKowalski on gpu-07 (gpu-07.corp.example)", "<user> on <host> (<host>)"),
        ("events.out.tfevents.1.gpu-07.55", "events.out.tfevents.1.<host>.55"),
        ("https://me:p@ss@index.invalid/simple", "https://<hidden>@index.invalid/simple"),
        ("https://index.invalid/?a=1&token=abc", "https://index.invalid/?a=1&token=<hidden>"),
        ("sent s3cr3t-value", "sent <hidden>"),
        ("key ghp_" + "a" * 36, "key <hidden>"),
        ("{'PROJECT': 'apollo'} OMP_NUM_THREADS=2", "{'PROJECT': '<hidden>'} OMP_NUM_THREADS=2"),
    ],
)
def test_private_text_goes_and_a_second_pass_changes_nothing(redactor, text, redacted):
    assert redactor.text(text) == redacted
    assert redactor.text(redacted) == redacted


def test_the_working_folder_goes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Redactor().text(f"open('{tmp_path}/data.csv')") == "open('./data.csv')"


def test_our_own_installation_goes_from_logs_but_not_from_the_command(monkeypatch):
    monkeypatch.setattr("sys.prefix", "/opt/acme/tools")
    assert Redactor().text("$ /opt/acme/tools/bin/uv venv") == "$ <verdiff>/bin/uv venv"
    assert Redactor().name("/opt/acme/tools/bin/python") == "/opt/acme/tools/bin/python"


@pytest.mark.parametrize("user", ["root", "test", "tf"])
def test_ordinary_names_do_not_mangle_ordinary_words(user):
    redactor = Redactor(user=user, host="ubuntu", environ={})
    text = "Ubuntu 22.04: the root of tf.test.Benchmark is in /usr/lib/tf/test/root/a.py"
    assert redactor.text(text) == text
    assert redactor.text(f"{user}@ubuntu:/home/{user}/a") == "<user>@<host>:~/a"


def test_source_stays_runnable(redactor):
    source = (
        "PROJECT='apollo'\nakowalski = 1  # by akowalski\nurl = f'http://h/?key={akowalski2}'\n"
    )
    assert redactor.source(source) == source.replace("by akowalski", "by <user>")


def test_a_record_is_redacted_throughout_but_keeps_its_names(redactor):
    sample = Sample(
        case="akowalski.time_it", env="a", round=0, detail="akowalski", extras={"k": ["gpu-07"]}
    )
    redacted = redactor.record(sample)
    assert (redacted.case, redacted.detail) == ("akowalski.time_it", "<user>")
    assert redacted.extras == {"k": ["<host>"]}
    assert sample.detail == "akowalski"


def test_variables_outside_the_allow_list_lose_their_value_but_stay_apart(redactor):
    first, second = (
        redactor.record(
            EnvironmentRecord(
                name=f"numpy env:MODE={mode} env:TF_ENABLE_ONEDNN_OPTS=0",
                variables={"MODE": mode, "TF_ENABLE_ONEDNN_OPTS": "0", "TF_TOKEN_X": mode},
            )
        )
        for mode in ("confidential", "personal")
    )
    assert "confidential" not in first.model_dump_json()
    assert first.name != second.name
    assert first.name.endswith("env:TF_ENABLE_ONEDNN_OPTS=0")
    assert [is_hidden(value) for value in first.variables.values()] == [True, False, True]
    assert redactor.record(first) == first


def test_secret_arguments_go(redactor):
    settings = Settings(script_args=["--api-key", "abc", "--hf_token=def", "--max-tokens", "9"])
    expected = ["--api-key", "<hidden>", "--hf_token=<hidden>", "--max-tokens", "9"]
    assert redactor.record(settings).script_args == expected


@pytest.mark.parametrize("name", ["TF_VAR_region", "TF_CLI_ARGS_init", "TF_HTTP_USERNAME"])
def test_terraforms_variables_are_not_tensorflows(name):
    assert is_hidden(Redactor().variables({name: "acme-internal"})[name])
