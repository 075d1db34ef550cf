"""Secrets that nobody declared, found by name and by shape. Every one here is invented."""

import ast
import random
import string
import subprocess
import sys
import time

import pytest

from orchestrator.redaction import scanning
from orchestrator.redaction.parameters import CaseNames, CaseParameter
from orchestrator.redaction.removal import SecretRemover
from orchestrator.redaction.vocabulary import Vocabulary
from tests.driving import ROOT

WORDS = "invented-horse-battery"
GENERATED = "Zk31xQ7pLm92Vb8TqW4r"


@pytest.mark.parametrize(
    "form",
    [
        "unknown option in {'user': 'etl', 'password': '@@'}",
        '{"db": {"password": "@@", "port": 5432}}',
        '"{\\"password\\": \\"@@\\"}"',
        "db:\n  password: @@\n  port: 5432",
        "db:\n  password: @@  # since March",
        "[db]\npasswd = @@",
        "host=db.internal password=@@ user=etl",
        "Settings(user='etl', smtp_password='@@')",
        "<password>@@</password>",
        "running ['tool', '--password', '@@']",
        "DB_PASSWORD=@@",
    ],
)
def test_a_password_goes_by_its_name_and_the_rest_stays(form):
    assert SecretRemover().text(form.replace("@@", WORDS)) == form.replace("@@", "<hidden>")


@pytest.mark.parametrize(
    "token",
    [
        GENERATED,
        "AKIA" + "INVENTED12345678",
        "sk_live_" + "inventedinventedinvented",
        "SG." + "i" * 22 + "." + "n" * 43,
        "hf_" + "invented" * 4,
    ],
    ids=["generated", "aws", "stripe", "sendgrid", "hugging face"],
)
def test_a_token_goes_by_its_shape(token):
    assert SecretRemover().text(f"sent {token} twice") == "sent <hidden> twice"


@pytest.mark.parametrize("line_end", ["\n", "\\n", "\n-"], ids=["plain", "escaped", "in a diff"])
def test_a_private_key_goes(line_end):
    lines = ["-----BEGIN RSA PRIVATE KEY-----", "invented" * 8, "-----END RSA PRIVATE KEY-----"]
    assert "invented" not in SecretRemover().text(line_end.join(lines))


@pytest.mark.parametrize(
    "text",
    [
        "step 120 tokens=4096 key: conv2d_12/kernel pass: 3",
        "KeyError: 'password'",
        "Enter your password: then press return",
        "Conv2DBackpropInputV2 _ZN10tensorflow8OpKernel7ComputeEv ResNet50x16V2",
        "commit 789c3c44a1b2c3d4e5f60718293a4b5c6d7e8f90 at 0x7F3A2B1C4D5E6F70",
        '  File "a.py", line 3, in f\n    connect(password=password, token=args.token)',
    ],
)
def test_ordinary_output_stays(text):
    assert SecretRemover().text(text) == text


@pytest.mark.parametrize(
    "line",
    [
        'password = "@@"',
        'url = "https://example.invalid/a?token=@@"',
        "url = 'postgres://etl:@@@db.invalid/a'",
        'dsn = f"host={host} password=@@ port={port}"',
        'password = r"@@\\d"',
        'password = "@@\\"\\n"',
        'password = ("@@"\n    "-and-more")',
        'text = """\npassword: @@\n"""',
        'password = os.environ.get("PASSWORD", "@@")',
        'smtp.login("mailer", "@@")',
        "size = 1  # password=@@",
    ],
)
def test_source_loses_its_secret_and_stays_valid_line_for_line(line):
    source = f"{line.replace('@@', WORDS)}\nafter = 'kept'\n"
    redacted = SecretRemover().source(source)
    assert "horse" not in redacted
    assert ast.parse(redacted).body[-1].lineno == ast.parse(source).body[-1].lineno
    assert redacted.endswith("\nafter = 'kept'\n")


def test_a_secret_from_a_configuration_file_goes_where_nothing_names_it(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/prod.yaml").write_text(f"db:\n  user: etl\n  password: {WORDS}\n")
    remover = SecretRemover(scanning.in_configuration([tmp_path]))
    assert remover.text(f"etl is refused with {WORDS}") == "etl is refused with <hidden>"


def test_a_token_has_one_label_whatever_was_met_before():
    resumed = SecretRemover()
    other = resumed.output(GENERATED[::-1])
    assert resumed.output(GENERATED) == SecretRemover().output(GENERATED) != other


@pytest.mark.parametrize(
    ("value", "stays"),
    [
        *((value, True) for value in ("float32", "3x3", "1048576", "0.001", "True", "map_first")),
        *(
            (value, False)
            for value in ("Jane", "1987-04-12", "joe@example.org", "4000000000000002")
        ),
    ],
)
def test_a_parameter_stays_only_if_it_tells_of_nobody(value, stays):
    written = Vocabulary(["np.float32, 'map_first', 'joe@example.org', 4000000000000002"])
    name = CaseNames(SecretRemover()).of("f", [CaseParameter("x", value)], "-", written)
    assert name == f"f[{value if stays else '<x_1>'}]"


def test_the_cost_grows_as_the_text_does_when_tokens_begin_alike():
    def seconds(count):
        draw = random.Random(count).choices
        tokens = ("hf_aaa" + "".join(draw(string.ascii_letters, k=30)) for _ in range(count))
        text, began = "".join(f"got {token}\n" for token in tokens), time.process_time()
        assert SecretRemover().text(text) == "got <hidden>\n" * count
        return time.process_time() - began

    long, short = (min(seconds(count + n) for n in range(3)) for count in (2400, 300))
    assert long < 24 * short  # 8 times the text; its square would be 64


def test_the_scanner_is_not_imported_at_the_start():
    code = "import sys, orchestrator.api, orchestrator.cli; print('detect_secrets' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        ('URL = "https://api.example.invalid/weather?q=Oslo&appid=@@"', "0f3a" * 8),
        ('slack_webhook = "https://chat.example.invalid/@@"', "hooks/T1/invented"),
        ('SMTP = ("mailer", "@@")', "Copper-finch-6604"),
    ],
)
def test_a_key_in_a_url_or_a_login_leaves_source(form, secret):
    source = form.replace("@@", secret)
    assert any(secret in each.value for each in scanning.in_source(source))
