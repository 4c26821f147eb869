import os
import random
import time

import pytest

from tests.faults.load import LONG, Load, mail_settings

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("KILLS", 1000 if LONG else 3))


def test_kill_9_under_load_loses_nothing_and_doubles_nothing(new_site, new_database, smtp):
    site, dice = new_site(new_database(), settings=mail_settings(smtp)).start(), random.Random(9)
    with Load([site], smtp) as load:
        for _ in range(KILLS):
            load.wait_for(20)
            time.sleep(dice.uniform(0, 0.3))
            site.kill()
            site.http.close()
            # On the same port, so that no retry can reach another test's server.
            site.start(port=site.http.base_url.port)
        load.wait_for(20)
    site.stop()
    assert load.retried
    load.check()
