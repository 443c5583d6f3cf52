"""Waiting for workers, against a cluster whose nodes and autoscaler the test sets."""

import asyncio
from types import SimpleNamespace

import pytest

from feint.base.errors import StepError
from feint.runtime import actors, supply
from feint.runtime.autoscaler import Report
from feint.runtime.capacity import Capacity, Demand

CPU, GPU = Demand(1), Demand(1, 0.5)
IDLE = Report(starts_nodes=True, starting=0, unplaced=[])


class Pretend:
    """Its clock moves only in `passes`, and an actor starts only in `starts`."""

    def __init__(self, monkeypatch):
        self.now, self.capacity = 0, Capacity([{}], autoscaler=IDLE)
        self.hired, self.killed, self.told = [], [], []
        monkeypatch.setattr(Capacity, "of_cluster", lambda: self.capacity)
        for module in (actors, supply):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.supply = supply.Supply(self.hire, self.killed.append, 100, self.told.append)

    def hire(self, demand):
        ready = asyncio.get_running_loop().create_future()
        self.hired.append(SimpleNamespace(ready=ready, status=SimpleNamespace(remote=lambda: ready)))
        return self.hired[-1]

    async def asks(self, demand):
        asking = asyncio.ensure_future(self.supply.borrow(demand, None))
        await self.passes(0)
        return asking

    async def starts(self, index):
        self.hired[index].ready.set_result(None)
        await self.passes(0)

    async def passes(self, seconds):
        self.now += seconds
        for _ in range(5):
            await asyncio.sleep(0)
        self.supply.review()
        for _ in range(5):
            await asyncio.sleep(0)


@pytest.fixture
def cluster(monkeypatch):
    return Pretend(monkeypatch)


def test_steps_that_want_the_same_share_one_message_and_one_deadline(cluster):
    async def story():
        first = await cluster.asks(GPU)
        await cluster.passes(99)
        second = await cluster.asks(GPU)
        assert len(cluster.told) == 1 and not first.done()
        await cluster.passes(1)
        for asking in (first, second, await cluster.asks(GPU)):
            with pytest.raises(StepError, match=r"waited 100 s for 1 CPU and 0\.5 GPU.*resources\.max_wait"):
                asking.result()
        await cluster.passes(2)
        assert len(cluster.killed) == len(cluster.hired) == 2

    asyncio.run(story())


def test_the_queue_behind_own_steps_has_no_deadline_and_that_behind_other_work_has(cluster):
    async def story():
        cluster.capacity = Capacity([{"CPU": 1}], autoscaler=IDLE)
        await cluster.passes(2)
        running, queued = await cluster.asks(CPU), await cluster.asks(CPU)
        await cluster.starts(0)
        await cluster.passes(1000)
        await cluster.passes(1000)
        assert not queued.done() and cluster.told == []
        cluster.supply.actors.discard(running.result())
        for seconds in (0, 50, 50):
            await cluster.passes(seconds)
        assert "busy with other work" in cluster.told[0] and "busy with other work" in str(queued.exception())

    asyncio.run(story())


def test_a_request_that_no_step_needs_any_more_goes_soon_and_an_idle_worker_later(cluster):
    async def story():
        cluster.capacity = Capacity([{"CPU": 1}], autoscaler=IDLE)
        first, second = await cluster.asks(CPU), await cluster.asks(CPU)
        await cluster.starts(0)
        cluster.supply.actors.give_back(first.result())
        assert await second is first.result()
        cluster.supply.actors.give_back(first.result())
        await cluster.passes(2)
        assert cluster.killed == [cluster.hired[1]]
        await cluster.passes(60)
        assert cluster.killed == cluster.hired[::-1]

    asyncio.run(story())


@pytest.mark.parametrize("joins", [True, False])
def test_auto_waits_for_a_gpu_only_while_the_autoscaler_may_bring_one(cluster, joins):
    async def story():
        asked = [GPU.amounts()]
        cluster.capacity = Capacity([{"CPU": 8}], autoscaler=Report(True, 1, asked))
        offer = asyncio.ensure_future(cluster.supply.offers_gpus(GPU))
        for _ in range(2):
            await cluster.passes(20)
            assert not (await asyncio.wait([offer], timeout=0.6))[0]
        cluster.capacity = Capacity([{"CPU": 8, "GPU": int(joins)}], autoscaler=Report(True, 0, asked))
        while not (await asyncio.wait([offer], timeout=0.2))[0] and cluster.now < 10_000:
            await cluster.passes(4)
        assert offer.result() is joins

    asyncio.run(story())
