"""Real workers and trainers, as processes. `scripts/chaos --workers` is the longer version."""

from contextlib import ExitStack

from stream_ctr.store import open_store
from tests.endurance.rig import Rig
from tests.endurance.worker_chaos import CONFIG, TOPIC_CONFIG, Fleet, judge


def test_workers_that_join_leave_freeze_and_die_give_a_single_processs_model(
    services, redis_url, tmp_path
):
    with ExitStack() as stack, open_store(redis_url) as store:
        rig = Rig(stack, tmp_path, services, CONFIG, **TOPIC_CONFIG)
        fleet = Fleet(rig, store, seed=0, rate=1000)
        with fleet.flow.flowing():
            fleet.join(3)
            fleet.await_learning()
            # All at once, so that the group's session is waited out only once.
            fleet.freeze()
            fleet.kill()
            fleet.kill_trainer()
            fleet.join()
            fleet.await_learning()  # the frozen worker's partitions have moved
            fleet.wake()
            fleet.leave()
            fleet.await_learning()
        alone, broken, claims = judge(rig, fleet)
    assert all(claims.values()), (claims, alone, broken)
