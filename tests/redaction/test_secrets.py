"""Which values count as secret, and that they go in every spelling. All of them are invented."""

import base64
import json
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.outputs import compare_outputs
from orchestrator.model.case import Case
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.profile import Profile
from orchestrator.model.run import Settings
from orchestrator.model.sample import Sample
from orchestrator.redaction import scanning, secrets
from orchestrator.redaction.redactor import Redactor, is_hidden
from orchestrator.redaction.secrets import Secret
from orchestrator.redaction.variables import side_secrets
from orchestrator.sources.magics import plain_cell
from orchestrator.worker.processes import failures
from orchestrator.worker.readings import outputs

VALUE = "Zq7Invented4Xw9"


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def knowing(*known, **options):
    known = [each if isinstance(each, Secret) else Secret("TOKEN", each) for each in known]
    return Redactor(known=known, user="root", host="localhost", **{"environ": {}} | options)


def stored_arguments(words):
    return knowing().record(Settings(script_args=words)).script_args


@pytest.mark.parametrize(
    "arguments",
    [
        "--secret-key @@",
        "--auth @@",
        "--auth=me:@@",
        "--wandb-key @@",
        "--acme-key @@",
        "--apiKey=@@",
        "--db-pass @@",
        "-p @@",
        "--api-keys Another1Invented2,@@",
        "--data-token @@",
        "--api-key-prod @@",
        "db.password=@@",
        "+db.password=@@",
        "++logger.api_key=@@",
        "-Dx.token=@@",
        "--set db.password=@@",
        "--opts=lr=1,db.password=@@,depth=2",
        "--user me:@@",
        "--db me:@@@db.invalid/main",
        "--db postgresql://me:@@@db.invalid/main",
        "--repo https://@@x1@git.invalid/a",
        "--url 'https://api.invalid/?page=1&access_token=@@'",
        "--header 'Authorization: Bearer @@'",
        "-H 'X-Api-Key: @@'",
        "--odbc 'Server=a;Pwd=@@;Uid=me'",
        """--config '{"lr": 1, "db": {"password": "@@"}}'""",
        """--config="{'client_secret': '@@'}" """,
    ],
)
def test_a_secret_argument_goes_from_the_command_and_from_output(arguments):
    words = shlex.split(arguments.replace("@@", VALUE, 1))
    stored = stored_arguments(words)
    assert VALUE not in str(stored)
    assert is_hidden(stored[-1])
    assert stored_arguments(stored) == stored
    assert VALUE not in knowing(*secrets.in_arguments(words)).text(f"using {VALUE}")


@pytest.mark.parametrize(
    "arguments",
    [
        "--max-tokens 512 --max-tokens=100000000 --key-dim 64 --tokenizer bert-base-uncased",
        "--sort-key name --sort-key Feature_12345 --key user_name --author Kowalski1984",
        "--pad-token [PAD] --eos_token=</s> --pass 2 --first-pass data.csv --bypass everything",
        "--password-file pw.txt --key-path /etc/a.pem --credentials creds.json --auth none",
        "-p 8080 -t train_2024.csv -k ResNet50 --url https://example.invalid:8080/@scope/a",
        "--no-auth train.csv --use-token data.csv --token --verbose --password -v",
        "model.key_dim=64 +optimizer=adam tiktoken==0.5.1 --image repo:tag@sha256:00ff",
        """--config '{"max_tokens": 512, "keys": ["a"], "sort_key": "name"}'""",
        "--url https://example.invalid:8080/a --remote git@example.invalid:a/b --keyword k9Xw2mPq",
    ],
)
def test_ordinary_arguments_stay(arguments):
    words = shlex.split(arguments)
    assert stored_arguments(words) == words
    assert not list(secrets.in_arguments(words))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.text("ab'\"\\ /+%&é\n\udce9", max_size=6))
def test_a_secret_goes_in_every_spelling(middle):
    secret = f"Zq7{middle}Xw9k2"
    raw = secret.encode(errors="surrogateescape")
    redactor = knowing(secret)
    for spelt in (
        secret,
        repr([secret]),
        repr(f"'\"{secret}"),
        ascii(secret),
        repr(raw),
        json.dumps(secret),
        repr(json.dumps({"a": secret})),
        quote(raw, safe=""),
        quote_plus(raw),
        shlex.quote(secret),
        raw.decode(errors="replace"),
    ):
        redacted = redactor.text(f"with {spelt} today")
        assert "Zq7" not in redacted
        assert "Xw9" not in redacted
        assert redactor.text(redacted) == redacted
    assert redactor.text(base64.b64encode(raw).decode()).rstrip("=") == "<hidden>"


def test_what_our_own_cuts_leave_of_a_secret_goes():
    redactor = knowing(VALUE)
    head, tail = VALUE[:6], VALUE[-6:]
    for length in range(365, 400):
        failure = failures.describe(ValueError("." * length + VALUE))
        assert head not in redactor.text(failure["reason"])
    for length in range(40, 62):
        returned = outputs.describe({"." * (length + 20) + VALUE: "." * length + VALUE})
        sample = Sample(case="a", env="a", round=0, result=returned)
        assert head not in redactor.record(sample).model_dump_json()
    for start in range(1, 9):
        assert tail not in redactor.text(f"--- title\n{VALUE[start:]} and more")
    assert head not in redactor.name(f"suite.time_it[{VALUE[:9]}...]")


@pytest.mark.parametrize(
    ("secret", "text", "redacted"),
    [
        ("abc", "password='abc', abc def", "password='<hidden>', abc def"),
        ("admin", "admin logs in, --password admin", "admin logs in, --password <hidden>"),
        ("4711", "pin 4711, 0.4711 47110 4711.5", "pin <hidden>, 0.4711 47110 4711.5"),
        ("-x9z", "-x9z -x", "<hidden> -x"),
        ("hunter2", "hunter2 hunter22 ?p%3Dhunter2", "<hidden> hunter22 ?p%3D<hidden>"),
    ],
)
def test_a_short_secret_goes_where_it_cannot_be_something_else(secret, text, redacted):
    assert knowing(secret).text(text) == redacted
    assert stored_arguments(["--password", secret]) == ["--password", "<hidden>"]


def test_a_secret_that_is_a_word_leaves_names_and_code_whole():
    redactor = knowing("script", "numpy")
    case = Case(name="script.time_a[numpy]", workload="script", kind="script", source="numpy.e")
    assert redactor.record(case) == case.model_copy(
        update={"name": "script.time_a[<hidden:TOKEN_2>]"}
    )
    assert redactor.source("import numpy\nlog_in('numpy')") == "import numpy\nlog_in('<hidden>')"


@pytest.mark.parametrize("field", ["printed", "result"])
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (VALUE, VALUE, "equal"),
        (VALUE, "Other5Invented6", "differs"),
        (f"db://me:{VALUE}@a", "db://me:Other5Invented6@a", "differs"),
        ("ghp_" + "a" * 36, "ghp_" + "b" * 36, "differs"),
    ],
)
def test_redaction_changes_no_verdict_on_output(field, old, new, verdict):
    redactor = knowing(*side_secrets([("TOKEN", VALUE), ("TOKEN", "Other5Invented6")]))
    sides = []
    for text in (old, new):
        output = f"using {text}: 0.25\n" if field == "printed" else outputs.describe(text)
        sample = redactor.record(Sample(case="a", env="a", round=0, **{field: output}))
        assert text not in sample.model_dump_json()
        assert field == "printed" or output["leaves"][0]["digest"] not in sample.model_dump_json()
        sides.append([sample, sample])
    assert compare_outputs(*sides).verdict == verdict


def test_a_side_keeps_its_name_where_a_withheld_value_is_the_same():
    record = EnvironmentRecord(name="branch_a1", variables={"RUN": "branch_a1"})
    redactor = knowing(*side_secrets(record.variables.items()))
    sample = redactor.record(Sample(case="a", env=record.name, round=0))
    assert redactor.record(record).name == sample.env == "branch_a1"


def test_a_module_loses_the_secret_that_it_spells_out():
    assert knowing().source(f"API_KEY = '{VALUE}'") == "API_KEY = '<hidden>'"


def test_the_source_in_a_profile_is_redacted():
    profile = Profile(
        calls=1,
        files=[{"path": "a.py", "origin": "user"}],
        functions=[(0, 1, "f")],
        sources=[{"function": 0, "parts": [(1, f"def f(): log_in('{VALUE}')")]}],
    )
    stored = (
        knowing(VALUE)
        .record(Diagnosis(case="a", env="a", records={"profile": profile}))
        .records["profile"]
    )
    assert stored.sources[0].parts == [(1, "def f(): log_in('<hidden>')")]
    assert stored.functions[0].name == "f"


def test_a_password_in_a_url_may_hold_a_slash():
    stored = stored_arguments(["--db", "postgresql://me:Inv3n/ted@db.invalid/main"])
    assert stored[1] == "postgresql://<hidden>@db.invalid/main"


@pytest.mark.parametrize("url", ["hooks.slack.com/services/T0/B0/", "discord.com/api/webhooks/12/"])
def test_a_webhooks_address_is_its_secret(url):
    assert VALUE not in str(stored_arguments(["--notify", f"https://{url}{VALUE}"]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dotenv_files_are_read_beside_the_workload_and_above(tmp_path, encoding, caplog):
    (tmp_path / "a/b").mkdir(parents=True)
    lines = [
        "export DB_PASSWORD='in vented#1'",
        "not a setting",
        "URL=db://me:Inv%40nted22@db.invalid/a  # a comment",
        "PART=Invented",
        "API_KEY=${PART}333",
        "STRIPE=Invented4444abcd",
        "MODEL=resnet50",
    ]
    (tmp_path / "a/.env").write_text("\r\n".join(lines), encoding=encoding)
    (tmp_path / "a/b/.env.local").write_text("TOKEN=Invented-5")
    (tmp_path / "a/b/secrets.env").write_text("TOKEN=Invented-6")
    (tmp_path / "a/b/.env").mkdir()  # a virtualenv
    text = (
        "in vented#1, Inv@nted22, Invented333, Invented4444abcd, Invented-5, Invented-6, resnet50"
    )
    assert knowing(near=[tmp_path / "a/b"]).text(text) == "<hidden>, " * 6 + "resnet50"
    assert knowing().text(text) == text
    assert not caplog.records


@pytest.mark.parametrize(
    "cell",
    [
        "!curl -u me:@@ -O https://example.invalid/a.csv",
        "!curl -ume:@@ a",
        "!curl \\\n  --user me:@@ \\\n  a",
        "rows = !mysql -ume -p@@ -e 'select 1'",
        "if True:\n    !docker login -u me -p @@",
        "%%bash\ncd data\n\nexport HF_TOKEN=@@",
        "!wandb login @@",
        "!aws configure set aws_secret_access_key @@",
        """!echo '{"username":"me","key":"@@"}' > kaggle.json""",
        "get_ipython().system('wget --password @@ a')",
        "%env KAGGLE_KEY=@@",
        "client = Client(api_key='@@')",
    ],
)
def test_credentials_in_a_notebook_go(cell):
    source = "\n".join(plain_cell(cell.replace("@@", VALUE)).lines)
    redactor = knowing(*scanning.in_source(source))
    assert redactor.source(source) == source.replace(VALUE, "<hidden>")


def test_ordinary_source_holds_no_secret():
    cell = (
        "!mkdir -p data/images2 && pip install -U tiktoken==0.5.1 && echo finished\n"
        "!curl -u me:$PASSWORD a\n"
        "# token: the next one\n"
        "key = 'conv2d_12/kernel'; pad_token = '<pad_000>'; password = 'Enter password 2:'\n"
    )
    assert not list(scanning.in_source("\n".join(plain_cell(cell).lines)))
