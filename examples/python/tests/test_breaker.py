import threading
import time
from contextlib import suppress

import pytest
import synctest
from breaker import Breaker, OpenError


def refuse():
    raise ConnectionRefusedError


@pytest.fixture
def open_breaker():
    breaker = Breaker()
    for _ in range(3):
        with pytest.raises(ConnectionRefusedError):
            breaker.call(refuse)
    return breaker


@pytest.mark.synctest
def test_it_stays_open_for_thirty_seconds(open_breaker):
    time.sleep(29.999)
    with pytest.raises(OpenError):
        open_breaker.call(lambda: "early")
    time.sleep(0.001)
    assert open_breaker.call(lambda: "on time") == "on time"
    assert synctest.elapsed() == 30


@pytest.mark.synctest(schedules=50)
def test_only_one_thread_makes_the_trial_call(open_breaker):
    trials = []

    def slow_request():
        trials.append(synctest.elapsed())
        time.sleep(1)

    def use():
        time.sleep(30)
        with suppress(OpenError):
            open_breaker.call(slow_request)

    for _ in range(3):
        threading.Thread(target=use).start()
    synctest.sleep(31)
    assert trials == [30]
