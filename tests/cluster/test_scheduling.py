import asyncio

from hypothesis import given
from hypothesis import strategies as st

from quietct.engine.executor import Slots
from quietct.engine.steps import RemainingWork
from quietct.outputs.ome_zarr import Pyramid
from quietct.slab import SLAB_VOXELS


def slabs_of(pyramid, shards, workers):
    return RemainingWork("name", None, pyramid, {}, "model", tuple(shards)).slabs(workers)


@given(st.sets(st.integers(0, 79)), st.integers(1, 40), st.sampled_from([64, 512, 2048]))
def test_slabs_cover_the_missing_shards_once_within_memory(shards, workers, side):
    pyramid = Pyramid.of((1280, side, side))
    slabs = slabs_of(pyramid, sorted(shards), workers)
    assert [shard for slab in slabs for shard in slab] == sorted(shards)
    assert all(0 < len(pyramid.slices(slab)) * side**2 <= SLAB_VOXELS for slab in slabs)


def test_a_lone_scan_keeps_every_worker_busy():
    pyramid = Pyramid.of((128, 512, 512))
    assert [len(slab) for slab in slabs_of(pyramid, pyramid.shards, 8)] == [1] * 8


def test_slots_go_by_priority_and_survive_a_cancelled_wait():
    slots, served = Slots(0), []

    async def use(priority):
        async with slots.hold((priority,)):
            served.append((priority, slots.taken))
            await asyncio.sleep(0)

    async def main():
        users = [asyncio.create_task(use(priority)) for priority in (0, 3, 1, 2)]
        await asyncio.sleep(0)
        users.pop(0).cancel()
        slots.resize(1)
        await asyncio.gather(*users)

    asyncio.run(main())
    assert (served, slots.taken) == ([(1, 1), (2, 1), (3, 1)], 0)
