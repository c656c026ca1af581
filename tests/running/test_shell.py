import os
import pty
import select
import subprocess

from tests.support.cli import CUDA_CALLS
from tests.support.needs import shares_engines, without_a_gpu

pytestmark = shares_engines

AWKWARD = "a 'b' \"c\" $HOME `id`"


def shell(cli, path, *arguments, typed=""):
    command = [*cli.command, "shell", path, "--runtime", cli.runtime, *arguments]
    return subprocess.run(
        command, cwd=cli.folder, env=cli.env, input=typed, capture_output=True, text=True
    )


def test_it_has_the_cells_files_and_variables_and_gives_its_exit_code(cli, runtime):
    (cli.folder / "data.txt").write_text("kept")
    snippet = "import os; print(os.environ['HARNESS_PARAM_X'], os.environ['HARNESS_DEVICE'])"
    path = cli.write(snippet, files=["data.txt"], matrix={"params.x": ["1", AWKWARD]})
    typed = "python snippet.py; cat data.txt; echo changed > data.txt; exit 7\n"
    done = shell(cli, path, "--only", f"params.x={AWKWARD}", typed=typed)
    assert (done.returncode, done.stdout) == (7, f"{AWKWARD} cpu\nkept"), done.stderr
    assert (cli.folder / "data.txt").read_text() == "kept"


def test_a_command_runs_in_the_stack(cli, use, index):
    use("venv")
    index.add("lib", "1.0")
    path = cli.write("pass", matrix={"packages.lib": "1.0"})
    done = shell(cli, path, "--", "python", "-c", "import lib; print(lib.__version__)")
    assert (done.returncode, done.stdout) == (0, "1.0\n"), done.stderr


def test_on_a_terminal_the_shell_has_it_and_no_container_is_left(cli, use):
    use("docker")
    before = subprocess.check_output(["docker", "ps", "--all", "--quiet"])
    ours, theirs = pty.openpty()
    command = [*cli.command, "shell", cli.write("pass"), "--runtime=docker"]
    with subprocess.Popen(command, env=cli.env, stdin=theirs, stdout=theirs, stderr=theirs) as run:
        os.write(ours, b"test -t 0 && exit 5\n")
        while run.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert run.returncode == 5
    assert set(subprocess.check_output(["docker", "ps", "-aq"]).split()) <= set(before.split())


def test_of_several_cells_it_shows_how_to_choose_one(cli):
    path = cli.write("pass", matrix={"params.a": [1, 2], "params.b": 3, "env.C": ["x y", None]})
    done = shell(cli, path)
    assert done.returncode == 2
    assert done.stderr.endswith("--only params.a=1 --only 'env.C=x y'\n")


def test_a_stack_that_does_not_exist_opens_no_shell(cli):
    done = shell(cli, cli.write("pass", matrix={"torch": "1.2.0", "cuda": "11.8"}), typed="echo hi")
    assert (done.returncode, done.stdout) == (3, "")
    assert "Nearest" in done.stderr


@without_a_gpu
def test_with_no_gpu_it_says_so(cli):
    done = shell(cli, cli.write("pass", device="gpu"), "printenv", "HARNESS_DEVICE")
    assert done.stdout == "cpu\n"
    assert "on the CPU, for lack of a GPU" in done.stderr


def test_it_gets_the_gpu(cli, stand_in):
    stand_in()
    snippet = "import cuda_calls; print(cuda_calls.device_count())"
    path = cli.write(snippet, device="gpu", files=[CUDA_CALLS])
    assert shell(cli, path, "python", "snippet.py").stdout == "1\n"
