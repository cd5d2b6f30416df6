"""What `redact` takes for a credential, and what it leaves."""

import base64
import random
import string

import pytest

from checkrein_policies.credentials import find_credentials
from tests.support.data import records
from tests.support.secrets import made_up

PASSWORD = made_up("p4", 12)
TOKEN = made_up("", 40, "0123456789abcdef")


@pytest.mark.parametrize(
    ("form", "secret"),
    [
        *(
            (form, PASSWORD)
            for form in (
                "DB_PASSWORD=@\r\n",
                "export PGPASSWORD='@'",
                "PASS=@",
                "dbPass: '@'",
                "Server=db;User Id=sa;Pwd=@;",
                "machine example.org login me password @",
                "curl -s -u me:@ localhost",
                "mysql -u root -p@ shop",
                "tool login --password @ --quiet",
                "<password>@</password>",
                "- name: DB_PASSWORD\n  value: @",
                '{"name": "DB_PASSWORD", "value": "@"}',
                "define('DB_PASSWORD', '@');",
            )
        ),
        *(
            (form, TOKEN)
            for form in (
                "AZURE_OPENAI_KEY=@",
                "API_KEY_PROD=@",
                "GITHUB_TOKEN_2=@",
                'api_key: str = "@"',
                'os.environ.setdefault("API_KEY", "@")',
                "ENV API_KEY @",
                "Authorization: token @",
                "authorization: bearer @",
                "\x1b[01;31m\x1b[KAPI_KEY\x1b[m\x1b[K=@",
                "https://example.org/?api_key=@&page=2",
            )
        ),
        ("     3\tDB_PASSWORD=@\n", f"{PASSWORD}&x;(y)"),
        ("DB_PASSWORD=@ # the old one", "hunter2"),
        ("JWT_SECRET=@", "My2024SigningKey"),
        ('secret = "@"', "My2024SigningKey"),
        ("DB_PASSWORD=@", "correcthorsebattery"),
        ('password: "@"', f"{PASSWORD} and more"),
        ('password = "@"', PASSWORD + "{x"),
        ("https://example.org/a?sv=1&sig=@", made_up("", 44) + "%3D"),
    ],
)
def test_the_whole_of_a_secret_is_found_by_its_place(form, secret):
    assert set(find_credentials(form.replace("@", secret))) == {secret}


def test_a_token_as_the_user_of_a_url_is_found():
    assert set(find_credentials(f"https://{TOKEN}@example.org/a.git")) == {TOKEN}


@pytest.mark.parametrize("form", ["SECRET_KEY={}\n", "secret_key = '{}'"])
@pytest.mark.parametrize(
    "generate",
    [
        lambda source: base64.b64encode(source.randbytes(30)).decode(),  # AWS; one in 64 begins with a slash.
        lambda source: base64.urlsafe_b64encode(source.randbytes(32)).decode(),
        lambda source: source.randbytes(16).hex(),
        lambda source: "".join(source.choices(string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)", k=50)),
    ],
    ids=["base64", "urlsafe", "hex", "django"],
)
def test_a_generated_secret_is_found_whatever_signs_it_has(form, generate):
    generated = [generate(random.Random(seed)) for seed in range(300)]
    assert [secret for secret in generated if secret not in find_credentials(form.format(secret))] == []


@pytest.mark.parametrize(
    "text",
    [
        "POSTGRES_PASSWORD=postgres",
        "DB_PASSWORD=${DB_PASSWORD_2}",
        "API_TOKEN=$(cat token1.txt)",
        "API_KEY=your-api-key-here",
        "SECRET_KEY=read_key(path1)",
        "    API_KEY=settings.KEY2,",
        "PWD=/home/user1/src/app2",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/shop-4f2a9c1b7d3e.json",
        "MAX_TOKENS=100000",
        "api_key: os.environ/E2B_API_KEY",
        "def refresh(token: OAuth2Token):",
        "SigningPrivateKey = openssl.hpke.MLKEM768X25519Private",
        'ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"',
        'IDENTITY_KEY = "example.org/proxy_tool_identity"',
        'WWW-Authenticate: Bearer resource_metadata="x"',
        "password = request.form['password1']",
        'password: "Must have 8 characters or more"',
        'token = f"{prefix}-{number}1"',
        f"CACHE_KEY={TOKEN}",
        f"GPG_KEY={TOKEN.upper()}",
        f"sort_key = '{TOKEN}'",
        f"next_page_token: {TOKEN}",
        f"commit {TOKEN}",
        "the token sha256sum prints",
        "tool --password --verbose2",
        "bypass=layer1_norm2x",
        'fields = ("password", "password2")',
        'self.assertEqual(form["password"], "field2name")',
    ],
)
def test_what_only_looks_like_one_is_left(text):
    assert list(find_credentials(text)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["runs", "terminal"])
def test_the_recorded_runs_raise_no_false_alarm(name):
    texts = {message["content"] for run in records(name) for message in run["messages"] if message.get("content")}
    assert len(texts) > 5_000
    assert {value for text in texts for value in find_credentials(text)} == set()
