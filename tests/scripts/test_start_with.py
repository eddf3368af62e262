import shutil

import pytest
from fake_checkout import Checkout, write_program

from scripts import SetupError
from scripts.options import Options, split_options

URL = "git+https://name:secret@vendor.invalid/backend"


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path)
    write_program(checkout.programs / "my npu/pyproject.toml", "")
    return checkout


@pytest.fixture
def folder(checkout):
    return checkout.programs / "my npu"


@pytest.mark.parametrize(
    ("arguments", "options", "left"),
    [
        (["--with", "a", "run", "--with=b", "--without", "c"], Options(["a", "b"], ["c"]), ["run"]),
        (["run", "-p", "--with"], Options(), ["run", "-p", "--with"]),
        (["run", "--", "--with", "a"], Options(), ["run", "--", "--with", "a"]),
    ],
)
def test_own_options_are_taken_out(arguments, options, left):
    assert split_options(arguments) == (options, left)


def test_an_option_without_a_value_is_refused():
    with pytest.raises(SetupError, match="--with needs"):
        split_options(["run", "--with"])


def test_a_package_is_kept_until_it_is_dropped(checkout, folder):
    added = ["", f"+ {folder.as_uri()}"]
    for arguments in ["--with", "my npu"], ["--with", "my npu"], []:
        checkout.start(*arguments, "run")
        assert checkout.output.splitlines()[1:] == ["run"]
    assert checkout.installs == added
    shutil.rmtree(checkout.root / ".venv-start")
    checkout.start("run")
    (folder / "pyproject.toml").write_text("edited")
    checkout.start("run")
    checkout.start("--without", "my npu")
    checkout.start("run")
    assert checkout.installs == [*added * 3, ""]


def test_a_url_is_shown_and_dropped_without_its_token(checkout):
    checkout.start("--with", URL)
    assert "secret" not in checkout.errors
    checkout.start("--without", "git+https://vendor.invalid/backend")
    assert checkout.installs == ["", f"+ {URL}", ""]


def test_a_package_that_does_not_install_is_not_remembered(checkout):
    checkout.start("--with", URL, UV_REFUSES="vendor", status=1)
    checkout.start("run")
    assert (checkout.installs, checkout.errors) == (["", f"+ {URL}"], "")


def test_a_remembered_package_that_breaks_stops_nothing(checkout, folder):
    checkout.start("--with", "my npu")
    shutil.rmtree(folder)
    for _ in range(2):
        checkout.start("run", UV_REFUSES="npu")
        assert "going on without" in checkout.errors and "--without" in checkout.errors
    checkout.start("--without", "my npu")
    assert "going on" not in checkout.errors
    assert len(checkout.installs) == 5


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(["--with", "numpy"], "is no Python package"), (["--without", "my npu"], "was not added")],
)
def test_a_mistake_gets_one_line_and_installs_nothing(checkout, arguments, complaint):
    checkout.start(*arguments, status=1)
    assert complaint in checkout.errors
    assert (checkout.errors.count("\n"), checkout.installs) == (1, [])


def test_a_list_of_another_version_is_left_as_it_is(checkout):
    stored = checkout.root / ".start-packages.json"
    stored.write_text('{"version": 2, "packages": []}')
    checkout.start("--with", "my npu", status=1)
    assert "newer esker" in checkout.errors and '"version": 2' in stored.read_text()
