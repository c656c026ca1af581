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
        ("https://me:p%40ss@host/x p@ss", "https://host/x REMOVED"),
        ("https://host/x.whl?token=abc123&v=1", "https://host/x.whl?token=REMOVED&v=1"),
        ("login('hf_" + "a" * 30 + "')", "login('REMOVED')"),
        ("os.environ['API_KEY'] = 'abcdefgh12345678'", "os.environ['API_KEY'] = 'REMOVED'"),
        ("wandb.login(key='0123456789abcdef')", "wandb.login(key='REMOVED')"),
        ("{'password': 'hunter'}", "{'password': 'REMOVED'}"),
        ("export DB_PASSWORD=hunter", "export DB_PASSWORD=REMOVED"),
        ("train --hub-token abcdefgh", "train --hub-token REMOVED"),
        ("Authorization: Bearer abcdefgh12345678", "Authorization: Bearer REMOVED"),
    ],
)
def test_what_is_taken_out(text, expected):
    assert scrubbed(text) == expected


def test_a_private_key_is_taken_out():
    key = "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"
    assert scrubbed(key.format("A" * 64 + "\n" + "B" * 64)) == key.format("REMOVED")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("torch.max(x); max(a); max_length; clamp(max=1)", "max"),
        ("USER root; --root-prefix", "root"),
        ("/home/jovyan/work; malice; /data/alicent", "alice"),
        ("pad_token = '<pad>'; token = tokenizer_1234567(x); key = 'attention_mask'", "alice"),
        ("password = input(); --max-tokens 100000", "alice"),
    ],
)
def test_what_is_left(text, name):
    assert scrubbed(text, name) == text


def test_variables_are_told_by_their_names():
    secret = {"HF_TOKEN": "x" * 8, "PGPASSWORD": "pass", "AWS_ACCESS_KEY_ID": "abcd"}
    plain = {"TOKENIZERS_PARALLELISM": "false", "params.pad_token": "0", "TOKEN_FILE": "/a/b"}
    assert secrets.in_variables(secret | plain) == secret


def test_an_authority_named_after_the_user_is_dropped():
    def certificate(subject):
        body = base64.b64encode(b"\x30\x82" + subject).decode()
        return f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n"

    public, own = certificate(b"Some Root CA"), certificate(b"mkcert alice@laptop")
    scrub = Scrubber(frozenset(), frozenset(["alice"]), frozenset())
    assert scrub.certificates(own + public) == public
