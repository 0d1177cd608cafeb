import subprocess

import pytest


@pytest.fixture
def broken():
    raise RuntimeError("no bucket")


def test_a():
    raise AssertionError("it is not selected")


def test_ab():
    subprocess.run(["kubectl", "get", "namespaces"], check=True)


@pytest.mark.parametrize("replicas", [1, 2])
def test_scales(replicas):
    print("scaling")
    assert replicas == 1


def test_set_up(broken):
    assert broken


def test_skips():
    pytest.skip("not today")
