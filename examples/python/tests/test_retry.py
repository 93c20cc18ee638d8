import pytest
import synctest
from retry import with_backoff


@pytest.mark.synctest
async def test_the_delay_doubles():
    attempts = []

    async def refuse():
        attempts.append(synctest.elapsed())
        raise ConnectionRefusedError

    with pytest.raises(ConnectionRefusedError):
        await with_backoff(refuse)
    assert attempts == [0, 0.1, 0.3, 0.7, 1.5, 3.1]
