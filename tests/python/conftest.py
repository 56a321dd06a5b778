"""Every test runs with the leak checker on. One that leaks on purpose turns it off."""

import pytest

import ebbtide


@pytest.fixture(autouse=True)
def checking_leaks():
    with ebbtide.checking_leaks():
        yield
