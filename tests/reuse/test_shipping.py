"""What a folder under `code` puts into the snapshot, and what it keeps out."""

import pytest

from rlfleet.spec.experiment import load_experiment
from rlfleet.spec.shipping import credential_line, survey
from rlfleet.store import Store
from tests.reuse.project import call
from tests.support.studies import command, refusal

TOKEN = "q7" * 12


def shipped(project, *code):
    project.study(code, calls=call("pkg.work:compute"))
    return sorted(load_experiment(project.spec, local=False).code)


@pytest.fixture(autouse=True)
def package(project):
    project.write("pkg/work.py", "compute = lambda: 1")


def test_secrets_and_files_behind_links_reach_neither_the_store_nor_a_bundle(project, tmp_path):
    secrets = ["prod.env", "id_rsa", ".env", "tls/server.KEY", "gcp-credentials.json", "secrets/db"]
    for name in secrets:
        project.write(f"pkg/{name}", TOKEN)
    project.write("private/notes.txt", TOKEN)
    links = {"folder": "../private", "file": "../private/notes.txt", "alias": "prod.env"}
    for name, target in (links | {"loop": "loop", "up": "..", "same.py": "work.py"}).items():
        (project.folder / "pkg" / name).symlink_to(target)
    assert shipped(project, "pkg") == ["pkg/same.py", "pkg/work.py"]

    done = project.command("run", "--workers", 0)
    assert done.status == 0 and "pkg/id_rsa is left out: it looks like a secret" in done.stderr
    backend = Store.open(project.store).backend
    assert not any(TOKEN.encode() in backend.get(key) for key in backend.keys(""))
    assert TOKEN not in command("bundle", project.spec).stdout
    plan = project.command("plan").stderr
    assert "Ships pkg/work.py (19 bytes)" in plan and "Leaves out pkg/file: it is a link" in plan


@pytest.mark.parametrize("first", [True, False])
def test_what_is_listed_by_name_ships(project, first):
    project.write(".gitignore", "build/\n*.log\n")
    for name in ("pkg/prod.env", "pkg/a.log", "pkg/b.log", "build/x.py", "build/x.log"):
        project.write(name, f"TOKEN={TOKEN}" if name.endswith(".env") else "")
    (project.folder / "pkg/linked").symlink_to("../build")
    named = ["pkg/prod.env", "pkg/a.log", "build", "pkg/linked"]
    assert shipped(project, *([*named, "pkg"] if first else ["pkg", *named])) == [
        *("build/x.py", "pkg/a.log", "pkg/linked/x.py", "pkg/prod.env", "pkg/work.py")
    ]


def test_gitignore_counts_as_it_does_for_git(project):
    (project.folder.parent / ".git/info").mkdir(parents=True)
    project.write("../.git/info/exclude", "mine.txt\n")
    project.write("../.gitignore", "\ufeff*.csv\r\n/project/pkg/top.txt\r\nruns/\r\n")
    project.write("pkg/data/.gitignore", "!kept.csv\n/local.txt\n")
    ignored = ["mine.txt", "a.csv", "top.txt", "runs/1.txt", "data/b.csv", "data/local.txt"]
    kept = ["data/kept.csv", "data/runs", "data/top.txt", "local.txt"]
    for name in ignored + kept:
        project.write(f"pkg/{name}", "")
    assert shipped(project, "pkg") == [f"pkg/{name}" for name in [*kept, "work.py"]]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("deploy", "-----BEGIN OPENSSH " + "PRIVATE KEY-----"),
        ("settings.py", f"WANDB_API_KEY = '{TOKEN}'"),
        ("settings.py", f"os.environ['HF_TOKEN'] = '{TOKEN}'"),
        ("db.yaml", f"password: {TOKEN}"),
        ("run.sh", f"export AWS_SECRET_ACCESS_KEY={TOKEN}"),
        ("db.json", f'{{"url": "postgres://me:{TOKEN}@db/rl"}}'),
        ("notes.md", "AKIA" + "A1" * 8),
    ],
)
def test_a_file_that_holds_a_credential_is_refused_without_showing_it(project, name, line):
    project.write(f"pkg/{name}", f"\n{line}\n")
    project.study(["pkg"], calls=call("pkg.work:compute"))
    message = refusal(project.spec)
    assert f"line 2 of pkg/{name} looks like a secret" in message and line not in message


def test_code_that_only_speaks_of_secrets_ships(project):
    source = (
        "token = next_token_2d_index\npassword = os.environ['PASSWORD']\n"
        "pad_token = '<|endoftext|>'\nurl = f'postgres://{user}:{password}@db'\n"
        "path = hf_hub_download_from_cache\n"
    )
    names = ["credentials.py", "env.py", "env.yaml", "secrets.py", "tokenizer.json"]
    for name in names:
        project.write(f"pkg/{name}", source if name.endswith(".py") else "max_token: 1000")
    assert shipped(project, "pkg") == [f"pkg/{name}" for name in [*names, "work.py"]]


def test_a_bare_key_and_a_password_under_a_short_name_stay_behind(tmp_path):
    (folder := tmp_path / "code").mkdir()
    for name in ("wandb_key.txt", "env.local", "env.yaml", "keymap.txt"):
        (folder / name).write_text("0")
    shipped = {path.name for path, why in survey(folder, folder) if not why}
    assert shipped == {"env.yaml", "keymap.txt"}
    assert credential_line("setup.sh", b"set -e\nDB_PASS=hunter2hunter2\n") == 2
    assert credential_line("net.yaml", b"forward_pass: conv2d_three_layers\n") is None
