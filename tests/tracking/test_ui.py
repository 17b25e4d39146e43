"""`densecue ui` admits only those who have the password."""

import os
import re
import socket
from contextlib import suppress

import pytest
import requests

from densecue import InputError
from densecue.cli import main
from densecue.tracking.location import Location
from densecue.tracking.tracker import connect
from tests.end_to_end.commands import DENSECUE, start
from tests.hosts import kill_tree, wait_for


@pytest.fixture
def started(tmp_path, monkeypatch, capsys):
    """What `ui` prints, and the command and environment of the server that it would become."""
    (tmp_path / "mlflow.db").touch()

    def become(program, command, environment):
        raise SystemExit((capsys.readouterr().err, command, environment))

    def ui(port, *options):
        with pytest.raises(SystemExit) as end:
            main(["ui", "--output", str(tmp_path), "--port", str(port), *options])
        return end.value.code

    monkeypatch.setattr(os, "execve", become)
    return ui


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.mark.parametrize("options", [(), ("--login",), ("--no-login",)])
def test_the_login_is_on_unless_it_is_turned_off(started, options):
    said, command, _ = started(free_port(), *options)
    is_open = "--no-login" in options
    assert ("basic-auth" not in command) == is_open
    assert ("Log in as admin with " not in said) == is_open
    assert ("any user of this machine can" in said) == is_open


def test_a_second_start_on_a_port_leaves_the_first_its_password(tmp_path, capsys):
    (tmp_path / "mlflow.db").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        users = tmp_path / f".login-{port}/users.db"
        users.parent.mkdir()
        users.touch()
        assert main(["ui", "--output", str(tmp_path), "--port", str(port)]) == 2
    assert "Choose another --port" in capsys.readouterr().err
    assert users.exists()


def test_each_start_has_a_new_password_that_no_other_user_can_read(started, tmp_path):
    passwords, port = [], free_port()
    for _ in range(2):
        said, command, environment = started(port)
        passwords.append(environment["MLFLOW_AUTH_ADMIN_PASSWORD"])
        assert passwords[-1] in said
        assert passwords[-1] not in " ".join(command)
        users = tmp_path / f".login-{port}/users.db"
        assert not users.exists()
        assert users.parent.stat().st_mode & 0o077 == 0
        users.touch()
    assert passwords[0] != passwords[1]


@pytest.mark.slow
def test_only_the_password_moves_an_alias(tmp_path, monkeypatch):
    output = tmp_path / "my runs 100%"
    output.mkdir()
    client = connect(Location.of(output))
    client.create_registered_model("model")
    client.create_model_version("model", str(output))
    port = free_port()
    # On this process's loopback, so that the test can reach it.
    ui = start([*DENSECUE, "ui", "--output", output, "--port", port], tmp_path, ["env"])
    session, alias = requests.Session(), {"name": "model", "alias": "champion", "version": "1"}
    session.trust_env = False

    def move(password=None):
        url = f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/alias"
        with suppress(requests.ConnectionError):
            return session.post(url, json=alias, auth=password and ("admin", password)).status_code
        assert ui.poll() is None, ui.stderr.read()
        return None

    try:
        password = next(m[1] for line in ui.stderr if (m := re.match("Log in .* (.+)", line)))
        wait_for(move, 300)
        assert (move(), move("password1234")) == (401, 401)
        assert client.get_registered_model("model").aliases == {}
        assert move(password) == 200
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        with pytest.raises(InputError, match=r"needs a login.*MLFLOW_TRACKING_PASSWORD"):
            connect(Location.of(output))
    finally:
        kill_tree(ui)
    assert list(client.get_registered_model("model").aliases) == ["champion"]
    assert [path.name for path in tmp_path.iterdir()] == [output.name]
