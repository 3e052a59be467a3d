"""Makes pytest-timeout's limit hold for async tests.

Its alarm rings once, and raises wherever the main thread is. In a background task or a handler, that ends only the
task or the turn. It also stops at a test's first failure, and so leaves the teardown without a limit.
"""

import signal

import pytest

_SECONDS_TO_NEXT_ALARM = 30
_SETTINGS = pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    is_set = yield
    item.stash[_SETTINGS] = settings
    fail = signal.getsignal(signal.SIGALRM)

    def leave_the_loop(*arguments):
        try:
            fail(*arguments)
        except pytest.fail.Exception as failure:
            raise SystemExit(failure.msg) from None  # asyncio lets this one through

    signal.signal(signal.SIGALRM, leave_the_loop)
    signal.setitimer(signal.ITIMER_REAL, settings.timeout, min(settings.timeout, _SECONDS_TO_NEXT_ALARM))
    return is_set


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item):
    if settings := item.stash.get(_SETTINGS, None):
        item.ihook.pytest_timeout_set_timer(item=item, settings=settings)
