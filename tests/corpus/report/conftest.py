import pytest

from support.browser import launch_browser, open_report  # noqa: F401

# These tests run last, so that they can share their pages without leaving an event loop running in other tests.
browser = pytest.fixture(launch_browser, scope="session", name="browser")
