import base64

import pytest

from harness.export import secrets
from harness.export.scrub import Scrubber, personal


def scrubbed(text, name="alice"):
    found = frozenset(secrets.in_text(text))
    return Scrubber(frozenset([f"/data/{name}"]), personal([name]), found)(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/data/alice/x /data/alice", "~/x ~"),
        ("/home/bob/x, /Users/bob, /mnt/c/Users/bob/x", "~/x, ~, ~/x"),
        (r"C:\Users\bob\x", r"~\x"),
        (
            "/tmp/pytest-of-alice/Alice_1 alice@host",
            "/tmp/pytest-of-someone/someone_1 someone@host",
        ),
        ("https://me:p%40ssw0rd@host/x p@ssw0rd", "https://host/x REMOVED"),
        ("https://host/x.whl?token=abc123&v=1", "https://host/x.whl?token=REMOVED&v=1"),
        ("login('hf_" + "a" * 30 + "')", "login('REMOVED')"),
        ("os.environ['API_KEY'] = 'abcdefgh12345678'", "os.environ['API_KEY'] = 'REMOVED'"),
        ("wandb.login(key='0123456789abcdef')", "wandb.login(key='REMOVED')"),
        ("{'password': 'hunter'}", "{'password': 'REMOVED'}"),
        ("export DB_PASSWORD=hunter", "export DB_PASSWORD=REMOVED"),
        ("train --hub-token abcdefgh", "train --hub-token REMOVED"),
        ("https://hooks.slack.com/services/T0/B0/x", "https://hooks.slack.com/services/REMOVED"),
        ("db:\n  password: S3cr3t!\n", "db:\n  password: REMOVED\n"),
        ("get(url, auth=('bob', 'pw'))", "get(url, auth=('bob', 'REMOVED'))"),
        ("curl -s -u bob:pw url", "curl -s -u bob:REMOVED url"),
        ("http://user:pass@host\nexcept: pass", "http://host\nexcept: pass"),
        ("Authorization: Bearer abcdefgh12345678", "Authorization: Bearer REMOVED"),
    ],
)
def test_what_is_taken_out(text, expected):
    assert scrubbed(text) == expected


@pytest.mark.parametrize(
    "form",
    [
        'os.environ.setdefault("WANDB_API_KEY", "{}")',
        'API_KEY: str = "{}"',
        'OPENAI_KEY = "{}"',
        'HF_TOKEN_WRITE = "{}"',
        "wandb login {}",
        '"Authorization": "Token {}"',
        '["--token", "{}"]',
        "WANDB_KEY={}",
    ],
)
def test_a_token_is_known_by_what_comes_before_it(form):
    assert scrubbed(form.format("a1b2c3d4e5" * 4)) == form.format("REMOVED")


@pytest.mark.parametrize("name", ["wei", "li", "max"])
def test_a_short_name_is_taken_out_of_paths_and_addresses(name):
    text = "/tmp/torchinductor_{0}/x /scratch/{0}_exp {0}.zhang@host"
    assert scrubbed(text.format(name), name) == text.format("someone")


def test_a_private_key_is_taken_out():
    key = "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"
    assert scrubbed(key.format("A" * 64 + "\n" + "B" * 64)) == key.format("REMOVED")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("torch.max(x); max(a); max_length; clamp(max=1)", "max"),
        ("adam = Adam(p); adam.step(); optimizer='adam'", "adam"),
        ("key = 'layer1.0.conv1.weight'; pad_token = tokenizer_v2.pad_token", "alice"),
        ("def f(\n    password: str,\n    secret: bytes\n): return 'password', 'name'", "alice"),
        ("USER root; --root-prefix", "root"),
        ("/home/jovyan/work; malice; /data/alicent", "alice"),
        ("pad_token = '<pad>'; token = tokenizer_1234567(x); key = 'attention_mask'", "alice"),
        ("password = input(); --max-tokens 100000", "alice"),
    ],
)
def test_what_is_left(text, name):
    assert scrubbed(text, name) == text


def test_variables_are_told_by_their_names():
    secret = {"HF_TOKEN": "x" * 8, "PGPASSWORD": "pass", "AWS_ACCESS_KEY_ID": "abcdef"}
    secret |= {"HF_TOKEN_WRITE": "x" * 8, "WANDB_KEY": "a1b2c3d4e5" * 4}
    plain = {"TOKENIZERS_PARALLELISM": "false", "params.pad_token": "0", "TOKEN_FILE": "/a/b"}
    plain |= {"params.pad_token_id": "50256", "params.sort_key": "length", "PWD": "here"}
    assert secrets.in_variables(secret | plain) == secret


def test_an_authority_named_after_the_user_is_dropped():
    def certificate(subject):
        body = base64.b64encode(b"\x30\x82" + subject).decode()
        return f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n"

    public, own = certificate(b"Some Root CA"), certificate(b"mkcert alice@laptop")
    scrub = Scrubber(frozenset(), frozenset(["alice"]), frozenset())
    assert scrub.certificates(own + public) == public
