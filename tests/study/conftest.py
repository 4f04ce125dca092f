import pytest


@pytest.fixture(params=["memory", "folder"])
def store(request, tmp_path):
    return tmp_path if request.param == "folder" else None
