"""Plants secrets and personal rows wherever a program can hold them. All of them are invented."""

import ast
import base64
import gzip
import json
import random
import shlex
import string
import subprocess
import sys
import zipfile
import zlib

import pytest

from orchestrator.measure.workload_files import digest
from tests.driving import side
from tests.published import published_files, publishing, readings


class Planted:
    """Draws a value for each name that is asked for, and remembers all that it gave."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.secrets, self.people = {}, {}

    def _word(self):
        pairs = ((self._random.choice("bdfgkmpvz"), self._random.choice("aiou")) for _ in range(4))
        return "".join(map("".join, pairs))

    def key(self, place):
        kinds = [string.ascii_uppercase, string.ascii_lowercase, string.digits] * 7
        return self.secrets.setdefault(place, "".join(map(self._random.choice, kinds)))

    def password(self, place):
        """Only its name tells that it is a secret."""
        return self.secrets.setdefault(place, f"{self._word()}-{self._word()}")

    def person(self, place):
        name, card = self._word(), str(self._random.randrange(4 * 10**15, 5 * 10**15))
        row = {"name": name.title(), "email": f"{self._word()}@example.org", "card": card}
        return self.people.setdefault(place, row)

    def words(self, but=()):
        rows = (row for place, row in self.people.items() if place not in but)
        return [*self.secrets.values(), *(v.partition("@")[0] for r in rows for v in r.values())]


@pytest.fixture
def planted():
    return Planted(seed=1)


def verdicts(summary):
    keys = ("time", "memory", "output", "output_detail", "reason", "parted")
    return {c["case"]: [c[key] for key in keys] for c in summary["comparisons"]}


def assert_the_bundle_says_the_same(verdiff, outcome):
    again = verdiff.run("report", outcome.folder / "bundle.zip", "--out", "again")
    assert verdicts(again.summary) == verdicts(outcome.summary)
    assert published_files(again.folder) == published_files(outcome.folder)


def test_the_reader_sees_through_encodings():
    packed = base64.b64encode(gzip.compress(b"a row of jane@example.org"))
    for data in (b'<script data-x="%b">' % packed, b"jane&#64;example.org", rb"jane\u0040example"):
        assert any(b"jane@example" in each for each in readings(data))


def write_job(verdiff, planted):
    """A script that prints its configuration and its rows, of which one depends on the side."""
    database = {"user": "etl", "password": planted.password("json")}
    verdiff.write("config.json", json.dumps({"db": database, "api_key": planted.key("json key")}))
    verdiff.write(
        "deploy.yaml",
        f"smtp:\n  password: {planted.password('yaml')}\n  signing: {planted.key('nameless')}\n",
    )
    rows = [planted.person(place) for place in ("before", "changed", "after", "logged", "warned")]
    lines = [",".join(rows[0]), *(",".join(row.values()) for row in rows)]
    verdiff.write("customers.csv", "\n".join(lines))
    verdiff.write(
        "job.py",
        f"""
        import csv, json, logging, os, time, warnings
        SERVICE = {{"token": "{planted.key("source")}"}}
        logging.basicConfig(level=logging.INFO)
        config = json.load(open("config.json"))
        rows = list(csv.DictReader(open("customers.csv")))
        is_new = os.environ["TF_TEST_SIDE"] == "new"
        print("config:", config, SERVICE, open("deploy.yaml").read())
        print("as", config["db"]["password"], "to", "replica" if is_new else "primary")
        for number, row in enumerate(rows[:3]):
            print(row, "owes", 10 + (is_new and number == 1))
        print(time.time(), rows[2])
        logging.info("api_key=%s for %s", config["api_key"], rows[3])
        warnings.warn(str(rows[4]))
        sum(i * i for i in range(300_000))
        """,
    )


def test_of_a_scripts_output_only_the_lines_that_differ_are_published(verdiff, planted):
    write_job(verdiff, planted)
    verdiff.variables = {
        "TF_CLI_CONFIG_FILE": f"/etc/{planted.password('terraform file')}.tfrc",
        "TF_VAR_owner": planted.person("terraform")["name"],
        "TF_CPP_MIN_LOG_LEVEL": "2",
    }
    outcome = verdiff.compare("job.py", "--quick")

    assert outcome.only["output"] == "differs"
    assert publishing(outcome.folder, *planted.words(but=["changed"]), "TF_CLI", "TF_VAR") == {}
    shown = [planted.people["changed"]["card"], "to replica", "TF_CPP_MIN_LOG", "TF_TEST_SIDE"]
    found = publishing(outcome.folder, *shown)
    assert all("report.html" in found[word] for word in shown)
    assert "your source (--no-source leaves it out): job.py" in outcome.stdout
    assert "--include-output adds the rest" in outcome.stdout
    assert_the_bundle_says_the_same(verdiff, outcome)

    # The user's own folder keeps the rows, and no secret.
    own = "".join(path.read_text() for path in outcome.folder.glob("logs/*"))
    assert planted.people["logged"]["email"] in own
    assert not [secret for secret in planted.secrets.values() if secret in own]

    # A digest of the true source would confirm a guess at its secret.
    source = (verdiff.folder / "job.py").read_text()
    assert publishing(outcome.folder, digest(source), str(zlib.crc32(source.encode()))) == {}

    public = verdiff.run("report", "out", "--no-source", "--out", "public")
    assert verdicts(public.summary) == verdicts(outcome.summary)
    stored = "".join(p.read_text() for p in public.folder.rglob("*.json*"))
    assert not [word for word in planted.words(but=["changed"]) if word in stored]
    assert publishing(public.folder, *planted.words(but=["changed"])) == {}

    whole = verdiff.run("report", "out", "--include-output", "--out", "whole")
    assert "all the output and logs" in whole.stdout
    assert verdicts(whole.summary) == verdicts(outcome.summary)
    assert publishing(whole.folder, *planted.secrets.values()) == {}
    printed, logged = planted.people["before"]["card"], planted.people["logged"]["card"]
    found = publishing(whole.folder, printed, logged)
    assert "bundle/samples.jsonl" in found[printed]
    assert any(name.startswith("bundle/logs/") for name in found[logged])


def test_equal_output_is_not_published_at_all(verdiff, planted):
    write_job(verdiff, planted)
    sides = [side(TF_TEST_SIDE=name) for name in ("one", "other")]
    outcome = verdiff.compare("job.py", "--quick", "--no-profile", sides=sides)
    assert outcome.only["output"] == "equal"
    assert publishing(outcome.folder, *planted.words()) == {}
    assert_the_bundle_says_the_same(verdiff, outcome)


@pytest.mark.parametrize(
    ("ending", "evidence"),
    [
        ("connect(**options)", "unknown option in {'user': 'etl', 'password': '<hidden>'}"),
        ("os.abort()", "Fatal Python error"),
        ("logged(connect, sys.exit)", "TypeError: unknown option in {}"),
    ],
    ids=["exception", "crash", "exit"],
)
def test_a_failure_is_published_without_the_log_before_it(verdiff, planted, ending, evidence):
    # No configuration file gives this password away.
    verdiff.write("vault.dat", f"etl {planted.password('vault')}")
    verdiff.write("rows.csv", ",".join(planted.person("logged").values()))
    verdiff.write(
        "job.py",
        f"""
        import os, sys, traceback
        def connect(**options):
            raise TypeError("unknown option in %r" % options)
        def logged(call, then=int):
            try:
                call()
            except (TypeError, ValueError):
                traceback.print_exc()
                then(1)
        options = dict(zip(["user", "password"], open("vault.dat").read().split()))
        logged(connect)
        logged(lambda: int(open("rows.csv").read()))
        print(open("rows.csv").read(), options["password"], file=sys.stderr, flush=True)
        if os.environ["TF_TEST_SIDE"] == "new":
            {ending}
        """,
    )
    outcome = verdiff.compare("job.py", "--quick", "--no-profile", expect=3)
    assert publishing(outcome.folder, *planted.words()) == {}
    assert "report.html" in publishing(outcome.folder, evidence)[evidence]
    assert_the_bundle_says_the_same(verdiff, outcome)


def test_a_benchmarks_results_and_parameters_are_not_published(verdiff, planted):
    rows = [planted.person(place) for place in ("first", "second")]
    verdiff.write("rows.dat", json.dumps(rows))
    verdiff.write(
        "bench.py",
        """
        import json, os, pathlib
        ROWS = json.loads(pathlib.Path(__file__).with_name("rows.dat").read_text())
        def time_same():
            return ROWS
        def time_changed():
            return {"rows": ROWS, "total": 1.5 + (os.environ["TF_TEST_SIDE"] == "new")}
        def track_length(name, size):
            return len(name) * size
        track_length.params = [[row["name"] for row in ROWS], [1024]]
        track_length.param_names = ["name", "size"]
        """,
    )
    outcome = verdiff.compare("bench.py", "--quick", "--no-profile")
    assert publishing(outcome.folder, *planted.words()) == {}
    cases = outcome.cases
    assert {f"bench.track_length[<name_{n}>, 1024]" for n in (1, 2)} < cases.keys()
    assert cases["bench.time_same"]["output"] == "equal"
    assert "['total']" in cases["bench.time_changed"]["output_detail"]
    assert_the_bundle_says_the_same(verdiff, outcome)


@pytest.fixture
def accounts(verdiff, planted):
    rows = [(planted.person(n)["email"], planted.password(n)) for n in ("first", "second")]
    verdiff.write("tests/accounts.dat", json.dumps(rows))
    verdiff.write(
        "tests/test_login.py",
        f"""
        import json, pathlib, pytest
        ACCOUNTS = json.loads((pathlib.Path(__file__).parent / "accounts.dat").read_text())
        @pytest.mark.parametrize("email,password", ACCOUNTS)
        def test_login(email, password):
            print(email, password)
        @pytest.mark.parametrize("api_key,mode", [("{planted.key("parameter")}", "fast")])
        def test_key(api_key, mode):
            pass
        @pytest.mark.parametrize("row", ACCOUNTS[:1], ids=lambda row: row[0])
        def test_row(row):
            pass
        """,
    )
    return rows


def test_a_tests_parameters_are_not_published(verdiff, planted, accounts):
    outcome = verdiff.compare("tests", "--quick", "--no-profile")
    assert publishing(outcome.folder, *planted.words()) == {}
    assert {name.partition("::")[2] for name in outcome.cases} == {
        "test_login[<email_1>-<password_1>]",
        "test_login[<email_2>-<password_2>]",
        "test_key[<api_key_1>-fast]",
        "test_row[<id_1>]",
    }
    legend = (outcome.folder / "parameters.txt").read_text()
    assert f"test_login[{min(accounts)[0]}-<hidden>]" in legend
    assert not [secret for secret in planted.secrets.values() if secret in legend]


def test_a_test_is_chosen_by_a_hidden_parameter_and_the_command_repeats_it(
    verdiff, planted, accounts
):
    outcome = verdiff.compare("tests", "--quick", "--no-profile", "-k", max(accounts)[0])
    assert outcome.only["case"].endswith("test_login[<email_2>-<password_2>]")
    assert publishing(outcome.folder, *planted.words()) == {}
    command = outcome.summary["command"]
    again = verdiff.compare(*command[command.index("-k") :][:2], "tests", "--quick", "--out", "2")
    assert again.only["case"] == outcome.only["case"]

    ticket = (outcome.folder / "summary.md").read_text().splitlines()
    words = shlex.split(next(line for line in ticket if line.startswith("python -m pytest")))
    printed = subprocess.check_output([sys.executable, *words[1:]], cwd=verdiff.folder, text=True)
    assert "2 passed" in printed


def test_an_old_revisions_secrets_are_not_published(verdiff, planted):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=verdiff.folder, check=True)

    key, password = planted.key, planted.password
    verdiff.write("requirements.txt", "# none\n")
    verdiff.write("job.py", "import settings\nsettings.work()\n")
    verdiff.write(
        "settings.py",
        f"""
        API_KEY = "{key("constant")}"
        DB_PASSWORD = "{password("words")}"
        SECRET_KEY = "django-insecure-{password("django")})x!k#q@w^e&r*t(y_u+i=o-p7a9s"
        DATABASES = {{"default": {{"USER": "etl", "PASSWORD": "{password("dict")}"}}}}
        CONN = "host=db.internal user=etl password={password("connection")}"
        URL = "postgres://etl:{password("url")}@db.internal/app?sslmode=require"
        SMTP = ("mailer", "{key("tuple")}")
        smtp_password: str = "{password("annotated")}"
        AWS_SECRET = other = ("{password("chained")}")
        TOKEN = b"{key("bytes")}"
        def work(password="{password("default")}"):
            # was: api_key={key("comment")}
            return sum(i * i for i in range(200_000))
        """,
    )
    git("init", "--quiet", "--initial-branch=main")
    git("add", "--all")
    git("commit", "--quiet", "--message=Begin")
    verdiff.write("settings.py", "def work():\n    return sum(i * i for i in range(900_000))\n")
    options = ["--against", "main", "--python", sys.executable, "--quick", "--out", "out"]
    outcome = verdiff.run("compare", "job.py", *options)

    assert outcome.only["time"]["verdict"] == "slower", outcome.stderr
    assert publishing(outcome.folder, *planted.words()) == {}
    assert "report.html" in publishing(outcome.folder, "range(200_000)")["range(200_000)"]
    with zipfile.ZipFile(outcome.folder / "bundle.zip") as bundle:
        old = bundle.read("sources/@main/settings.py").decode()
    assert len(ast.parse(old).body) == 11
    assert 'CONN = "host=db.internal user=etl password=<hidden>"' in old


def test_bundles_of_shards_merge_to_the_same_outputs(verdiff, planted):
    write_job(verdiff, planted)
    verdiff.write("other.py", "print(open('customers.csv').read())\n")
    for shard in (1, 2):
        options = ["--quick", "--no-profile", "--shard", f"{shard}/2", "--out", f"out{shard}"]
        verdiff.compare("job.py", "other.py", *options)
    from_folders = verdiff.run("merge", "out1", "out2", "--out", "folders")
    mixed = verdiff.run("merge", "out1/bundle.zip", "out2", "--out", "mixed")
    assert mixed.code == 0, mixed.stderr
    assert verdicts(mixed.summary) == verdicts(from_folders.summary)
    assert [mixed.cases[name]["output"] for name in ("job", "other")] == ["differs", "equal"]
    assert publishing(mixed.folder, *planted.words(but=["changed"])) == {}
