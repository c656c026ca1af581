"""Plants made-up secrets, and searches all that the harness wrote for them."""

import json
import random
import shutil
import string
from urllib.parse import quote

import pytest

import harness
from harness.core.context import Context
from harness.core.home import uv_cache
from harness.core.model.stack import Custom, Stack
from harness.core.settings import settings_of
from harness.running import code_digests
from harness.runtimes import recipe
from harness.scenario import credentials
from tests.support.cli import contents
from tests.support.index import LocalIndex

pytestmark = pytest.mark.integration

REPORTS = [f"report.{suffix}" for suffix in ("txt", "json", "md", "html", "xml", "csv")]
TOKEN, OTHER = "Zq7xK2mPv9Lw4RtY8uBn", "Hc6JdFs1GaE5oWi0NyUb"


def made_up(rng, more=""):
    middle = rng.choices(string.ascii_letters + string.digits + more, k=rng.randint(3, 34))
    return f"Q{rng.randint(0, 9)}z{''.join(middle)}x{rng.randint(0, 9)}K"


def leaks(planted, *written):
    """Each secret of which eight characters in a row are in a text, a file or a folder."""
    places = {}
    for number, each in enumerate(written):
        if isinstance(each, str):
            places[f"text {number}"] = each.encode()
        else:
            places |= {f"{each}/{name}": data for name, data in contents(each).items()}
    assert places
    return {
        (way, place)
        for way, secret in planted.items()
        for form in {secret, quote(secret, safe="")}
        for piece in (form[at : at + 8].encode() for at in range(len(form) - 7))
        for place, data in places.items()
        if piece in data
    }


LOUD = """
    import os, sys, textwrap, urllib.parse

    def secrets():
        found = [os.environ[n] for n in ("PASSED", "BY_FLAG", "HF_TOKEN", "HOST_API_KEY", "AXIS_SECRET")]
        found += [os.environ["HARNESS_PARAM_X"], sys.argv[2], sys.argv[3].partition("=")[2]]
        found += [urllib.parse.urlsplit(os.environ["DATABASE"]).password]
        return found + [open(".env").read().split("'")[1]]

    for secret in secrets():
        print(secret, repr(secret), "bob%3A" + urllib.parse.quote(secret, safe=""), file=sys.stderr)
        print("\\n".join(textwrap.wrap(secret, 10)), secret[:8] + "..." + secret[-8:])
    with open(os.path.expanduser("~/token"), "w") as file:
        file.write(os.environ["PASSED"])
    if os.environ["HARNESS_PARAM_N"] != "1":
        raise ValueError(" ".join(secrets() * 3))
"""


@pytest.mark.parametrize("seed", range(2))
def test_no_secret_is_written_anywhere(cli, seed, move_home, tmp_path):
    rng = random.Random(seed)
    ways = [
        "passed",
        "by flag",
        "env",
        "host",
        "axis",
        "parameter",
        "argument",
        "override",
        "dotenv",
    ]
    planted = {way: made_up(rng, "@:/+&%!#") for way in ways}
    planted |= {way: made_up(rng) for way in ("address", "index", "index path")}
    index, own = LocalIndex(), tmp_path / "written"
    move_home(own / "home")
    index.login = f"bob:{planted['index']}"
    for tool in ("setuptools", "wheel"):
        index.add(tool, "70.0", folder=f"{planted['index path']}/simple")
    index.files = {
        path.replace(planted["index path"], "x"): data for path, data in index.files.items()
    }
    for entry in (entry for page in index.pages.values() for entry in page):
        entry["url"] = entry["url"].replace(planted["index path"], "x")
    server = index.root.replace("://", f"://{index.login}@")
    cli.env |= index.env | {
        "UV_DEFAULT_INDEX": f"{server}/{planted['index path']}/simple",
        "PASSED": planted["passed"],
        "BY_FLAG": planted["by flag"],
        "HOST_API_KEY": planted["host"],
    }
    cli.project({"t.py": LOUD, ".env": f"export SERVICE='{planted['dotenv']}'  # a comment\n"})
    command = [
        "python",
        "t.py",
        "--hf-token",
        planted["argument"],
        f"db.password={planted['override']}",
    ]
    path = cli.write(
        project="project",
        command=[*command, "--api-key", "{params.x}"],
        build='echo "$PASSED $HF_TOKEN"',
        pass_env=["PASS*"],
        env={"HF_TOKEN": planted["env"], "DATABASE": f"postgres://bob:{planted['address']}@db/x"},
        matrix={
            "params.n": ["1", "2"],
            "env.AXIS_SECRET": planted["axis"],
            "params.x": planted["parameter"],
        },
    )
    reports = [f"--report={own / name}" for name in REPORTS]
    runs = ["--runtime=current", "--pass-env=BY_FLAG"]
    commands = [
        ["run", path, *runs, "--out", own / "run", *reports],
        ["report", own / "run", "--out", own / "merged", "--format=markdown"],
        ["bisect", path, *runs, "--axis=params.n", "--steady", "--out", own / "search"],
        ["export", path, *runs, "--out", own / "bundle", "--format=json"],
        ["render", path, "--out", own / "rendered"],
        ["lock", path, "--out", own / "case.lock.json"],
    ]
    try:
        outcomes = [cli(*each) for each in commands]
    finally:
        index.close()
    assert [each.code for each in outcomes] == [0] * len(commands), outcomes
    cells = json.loads((own / "report.json").read_text())["cells"]
    assert [cell["verdict"] for cell in cells] == ["passed", "reproduced"]
    assert cells[1]["reason"].startswith("ValueError: REMOVED REMOVED")
    # The harness's copy of the project has the user's own .env, as the code needs it.
    for copy in own.glob("home/views/*/live/work/.env"):
        copy.unlink()
    # uv's cache of pages has their addresses without a login, but with the whole path.
    assert {way for way, _ in leaks(planted, uv_cache(own / "home"))} <= {"index path"}
    shutil.rmtree(uv_cache(own / "home"))
    assert not leaks(planted, own, *(each.stdout + each.stderr for each in outcomes))


def test_the_journal_is_scrubbed_too(cli, home):
    snippet = f"""
        import os, shutil
        if os.environ["HARNESS_PARAM_N"] == "2":
            shutil.copytree({str(cli.out)!r}, {str(cli.folder / "seen")!r})
        raise ValueError(os.environ["HF_TOKEN"])
    """
    path = cli.write(snippet, env={"HF_TOKEN": TOKEN}, matrix={"params.n": ["1", "2"]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.store.folder.RunFolder.is_due", False)
        harness.run(path, runtime="current", home=home, out=cli.out, quiet=True)
    assert "ValueError: REMOVED" in (cli.folder / "seen/results.journal").read_text()
    assert not leaks({"env": TOKEN}, cli.folder / "seen")


def test_an_argument_that_is_never_printed(cli):
    cli.folder = cli.project({"t.py": "raise ValueError"})
    flags = [
        "--device=cpu",
        "--runtime=current",
        f"--out={cli.out}",
        *(f"--report={cli.out / r}" for r in REPORTS),
    ]
    command = [
        "python",
        "t.py",
        "--tokenizer",
        "bert-base-uncased",
        "--max-tokens",
        "512",
        "--hf-token",
    ]
    outcome = cli("run", *flags, "--", *command, TOKEN)
    assert f"{' '.join(command)} REMOVED" in (cli.out / "report.md").read_text()
    assert not leaks({"argument": TOKEN}, cli.out, outcome.stdout + outcome.stderr)


def run(cli, home, snippet, **keys):
    flags = {key: keys.pop(key) for key in ("resume", "baseline") if key in keys}
    path = cli.write(snippet, **keys)
    return harness.run(path, runtime="current", home=home, out=cli.out, **flags)


def test_the_judge_sees_the_secret(cli, home):
    raises = "import os; raise ValueError(os.environ['HF_TOKEN'])"
    matrix = {"env.HF_TOKEN": [TOKEN, OTHER]}
    report = run(cli, home, raises, failure={"text": TOKEN}, matrix=matrix)
    assert [cell.verdict for cell in report.cells] == ["reproduced", "different"]
    prints = "import os; print(os.environ['HF_TOKEN'])"
    failure = {"output": {"differs_from": {"env.HF_TOKEN": TOKEN}}}
    report = run(cli, home, prints, failure=failure, matrix=matrix)
    assert [cell.verdict for cell in report.cells] == ["passed", "reproduced"]
    assert not leaks({"one": TOKEN, "other": OTHER}, cli.out)


def test_secrets_on_an_axis_stay_apart_and_resume(cli, home, capsys):
    snippet = "import os; assert os.environ['HARNESS_PARAM_API_KEY'].startswith('Z')"
    keys = {"matrix": {"params.api_key": [TOKEN, OTHER]}}
    first = run(cli, home, snippet, **keys)
    assert [(cell.axes["params.api_key"], cell.verdict) for cell in first.cells] == [
        ("REMOVED-1", "passed"),
        ("REMOVED-2", "reproduced"),
    ]
    assert f"--cell {first.cells[1].id}" in first.render("markdown")
    assert run(cli, home, snippet, resume=True, **keys).cells == first.cells
    assert capsys.readouterr().err.count("kept from before") == 2


def test_a_search_over_secrets_goes_on_from_its_answers(cli, home, capsys):
    path = cli.write("import os; assert os.environ['MY_TOKEN'].startswith('Z')")
    ends = {"good": {"env.MY_TOKEN": TOKEN}, "bad": {"env.MY_TOKEN": OTHER}}
    how = {"runtime": "current", "home": home, "out": cli.out, "confidence": None}
    found = [harness.bisect(path, **ends, **how, resume=again) for again in (False, True)]
    assert [each.status for each in found] == ["found", "found"]
    said = capsys.readouterr().err
    assert "Going on from the answers of 2 cells" in said
    assert not leaks({"good": TOKEN, "bad": OTHER}, cli.out, said, found[1].render(), repr(found))


def test_test_ids_are_scrubbed_and_a_renewed_token_changes_no_baseline(cli, home, monkeypatch):
    tests = """
        import os, pytest

        @pytest.mark.parametrize("token", [os.environ["A_VALUE"], os.environ["B_VALUE"]])
        def test_it(token):
            assert token < "b", token
    """
    cli.project({"test_a.py": tests})
    keys = {
        "project": "project",
        "command": ["python", "-m", "pytest"],
        "pass_env": "*_VALUE",
    }
    for number, token in enumerate((TOKEN, OTHER)):
        monkeypatch.setenv("A_VALUE", f"a{token}")
        monkeypatch.setenv("B_VALUE", f"b{token}")
        report = run(
            cli, home, None, **keys, **({"baseline": cli.folder / "old"} if number else {})
        )
        shutil.copytree(cli.out, cli.folder / "old", dirs_exist_ok=True)
    [cell] = report.cells
    assert list(cell.tests.values()) == ["passed", "failed"]
    assert cell.baseline.change == "same"
    assert not leaks({"old": TOKEN, "new": OTHER}, cli.out, report.render("junit"))


def test_reports_of_results_that_were_stored_with_secrets(cli):
    outcome = cli.run("raise ValueError('PLACE')", matrix={"env.MY_TOKEN": "1"})
    document = outcome.json
    document["scenarios"][0]["arguments"] = ["--", "python", "t.py", "--hf-token", TOKEN]
    document["cells"][0]["axes"]["env.MY_TOKEN"] = OTHER
    (cli.out / "results.json").write_text(json.dumps(document).replace("PLACE", TOKEN))
    (cli.out / outcome.cell["log"]).write_text(f"{TOKEN} {OTHER}")
    new = cli.folder / "new"
    shown = cli("report", cli.out, "--out", new, *(f"--report={new / name}" for name in REPORTS))
    assert "ValueError: REMOVED" in shown.stdout
    assert not leaks({"argument": TOKEN, "axis": OTHER}, new, shown.stdout)


@pytest.mark.parametrize("where", ["settings", "requirements"])
def test_a_token_as_the_user_name_is_sent_as_pip_sends_it(cli, use, index, where, home):
    use("venv")
    token = made_up(random.Random(where))
    index.add("private", "1.0")
    index.login = f"{token}:"
    address = index.url.replace("://", f"://{token}@")
    (cli.folder / "requirements.txt").write_text(
        "private" + (f"\n-i {address}" * (where == "requirements"))
    )
    cli.env["UV_DEFAULT_INDEX"] = address
    outcome = cli.run("import private", requirements="requirements.txt")
    assert outcome.verdicts == ["passed"], outcome.cell["reason"]
    assert cli("lock", "case.yaml", "--out", cli.out / "case.lock.json").code == 0
    assert not leaks({"user": token}, cli.out, outcome.stderr, home / "locks", home / "index")


def test_an_error_that_quotes_the_scenario_holds_no_secret(cli):
    path = cli.write("pass", matrix={"env.MY_TOKEN": [TOKEN, OTHER]})
    for flags in (["--only", "env.MY_TOKEN=typo"], []):
        outcome = cli("shell", path, *flags)
        assert outcome.code == 2
        assert not leaks({"one": TOKEN, "other": OTHER}, outcome.stderr)


def test_no_dockerfile_holds_a_mirrors_password(tmp_path, index):
    record = {"build": "0", "build_number": 0, "sha256": "0" * 64, "size": 1}
    listed = {
        f"{name}-{version}-0.tar.bz2": record | {"name": name, "version": version}
        for name, version in (("micromamba", "2.0.0"), ("uv", "0.9.0"))
    }
    index.files[f"/{OTHER}/linux-64/repodata.json"] = json.dumps({"packages": listed}).encode()
    index.files[f"/{OTHER}/noarch/repodata.json"] = b'{"packages": {}}'
    index.login = f"bob:{TOKEN}"
    mirror = f"{index.root.replace('://', f'://{index.login}@')}/{OTHER}"
    context = Context(settings_of({"home": tmp_path / "home", "conda_forge": mirror}))
    stack = Stack("x86_64", "3.11.0", (), (), custom=Custom(setup=(f"curl {mirror}/x",)))
    steps = (recipe.with_installers(context, step) for step in recipe.steps_of(stack))
    built = [recipe.layer(context, step).instructions for step in steps]
    rendered = recipe.whole(context, stack)
    assert rendered["micromamba.lock"].startswith(f"{index.root}/REMOVED/".encode())
    assert not leaks({"login": TOKEN, "path": OTHER}, *built, repr(rendered))


def test_a_shards_digests_do_not_depend_on_a_secret(cli):
    def digests(token):
        scenario = harness.load(cli.write("pass", env={"HF_TOKEN": token}))
        credentials.learn(scenario)
        return code_digests.of(scenario)

    assert digests(TOKEN) == digests(OTHER)
