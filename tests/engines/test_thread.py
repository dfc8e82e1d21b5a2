import asyncio
import threading

import pytest

from livekit_vibeasr.engines import thread as thread_module
from livekit_vibeasr.engines.base import InterimDropped, Priority
from livekit_vibeasr.engines.thread import InferenceThread


@pytest.fixture
async def thread(monkeypatch):
    monkeypatch.setattr(thread_module, "STALE_INTERIM_S", 1000)
    thread = InferenceThread("test")
    yield thread
    await thread.aclose()


async def occupy(thread, priority=Priority.FINAL):
    """Start a job that calls `check` until the returned event is set."""
    started, release = threading.Event(), threading.Event()

    def work():
        started.set()
        while not release.wait(0.001):
            thread.check()
        thread.check()
        return "finished"

    task = asyncio.create_task(thread.run(work, priority))
    await asyncio.to_thread(started.wait)
    return task, release


async def queue(thread, work, priority):
    task = asyncio.create_task(thread.run(work, priority))
    await asyncio.sleep(0)
    return task


async def test_work_runs_off_the_event_loop(thread):
    assert await thread.run(threading.get_ident, Priority.FINAL) != threading.get_ident()


async def test_an_error_reaches_its_caller_and_the_thread_goes_on(thread):
    with pytest.raises(ZeroDivisionError):
        await thread.run(lambda: 1 / 0, Priority.FINAL)

    assert await thread.run(lambda: 2, Priority.FINAL) == 2


async def test_jobs_run_by_priority_and_then_in_order_of_arrival(thread):
    busy, release = await occupy(thread)
    order = []
    priorities = [Priority.OFFLINE, Priority.INTERIM, Priority.FINAL, Priority.FINAL]
    jobs = [
        await queue(thread, lambda number=number: order.append(number), priority)
        for number, priority in enumerate(priorities)
    ]

    release.set()
    await asyncio.gather(busy, *jobs)

    assert order == [2, 3, 1, 0]


async def test_a_running_interim_gives_way_to_a_final(thread):
    interim, _ = await occupy(thread, Priority.INTERIM)

    assert await thread.run(lambda: "final", Priority.FINAL) == "final"
    with pytest.raises(InterimDropped):
        await interim


async def test_an_interim_does_not_give_way_to_another(thread):
    first, release = await occupy(thread, Priority.INTERIM)
    second = await queue(thread, lambda: "second", Priority.INTERIM)

    release.set()

    assert await asyncio.gather(first, second) == ["finished", "second"]


async def test_only_interims_go_stale(thread, monkeypatch):
    monkeypatch.setattr(thread_module, "STALE_INTERIM_S", -1)

    with pytest.raises(InterimDropped):
        await thread.run(lambda: "late", Priority.INTERIM)
    assert await thread.run(lambda: "late", Priority.FINAL) == "late"


async def test_cancelled_jobs_stop_or_never_start(thread):
    running, _ = await occupy(thread)
    ran = []
    waiting = await queue(thread, lambda: ran.append("waiting"), Priority.FINAL)

    for task in (waiting, running):
        task.cancel()
        await asyncio.wait([task])
    await thread.run(lambda: ran.append("next"), Priority.FINAL)

    assert ran == ["next"]


async def test_closing_fails_every_job_without_cancelling_its_caller(thread):
    running, _ = await occupy(thread)
    waiting = await queue(thread, lambda: None, Priority.FINAL)

    await thread.aclose()

    late = thread.run(lambda: None, Priority.FINAL)
    errors = await asyncio.gather(running, waiting, late, return_exceptions=True)
    assert [repr(error) for error in errors] == ["RuntimeError('the engine is closed')"] * 3


async def test_one_thread_serves_several_event_loops(thread):
    def in_a_new_loop():
        return asyncio.run(thread.run(lambda: "answer", Priority.FINAL))

    assert [await asyncio.to_thread(in_a_new_loop) for _ in range(2)] == ["answer"] * 2
