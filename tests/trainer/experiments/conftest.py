import pytest

from support.browser import launch_browser, open_report  # noqa: F401

browser = pytest.fixture(launch_browser, scope="module", name="browser")
