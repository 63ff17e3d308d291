"""queue_cycle.py WAY COUNT WAITING: add, lease and settle COUNT requests, and print the time taken.

WAITING other requests are queued beforehand. The ways are "crawlee", and skitter's "singly" and
"batches".
"""

import json
import sys
import time

import uvloop

BATCH = 100
way, count, waiting = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def batches(total):
    for start in range(0, total, BATCH):
        # Scattered, as the links of a real site are: sorted keys would flatter an index.
        names = (n * 2654435761 % 2**32 for n in range(start, min(start + BATCH, total)))
        yield [f"http://127.0.0.1/pages/{name:x}.html" for name in names]


async def one_at_a_time(queue):
    for _ in range(count):
        await queue.mark_request_as_handled(await queue.fetch_next_request())


async def open_ledger():
    from skitter.crawler.runs import Run, RunRecord
    from skitter.storage.ledger import Batch, Settlement, State, Terms
    from skitter.storage.sql.backend import SqliteStorage

    run = await Run.open(SqliteStorage(), RunRecord(name="queue", number=1))
    ledger = run.ledger(Terms())
    await ledger.join()

    async def in_batches(queue):
        host, leases = "127.0.0.1:80", []
        for left in range(count, -BATCH, -BATCH):
            done = [Settlement(lease, State.DONE) for lease in leases]
            wanted = {host: min(BATCH, left)} if left > 0 else {}
            leases = (await ledger.commit(Batch(done, wanted=wanted))).leases.get(host, [])

    return run.queue, in_batches


async def main():
    if way == "batches":
        queue, settle = await open_ledger()
    else:
        if way == "crawlee":
            from crawlee.storages import RequestQueue
        else:
            from skitter import RequestQueue
        queue, settle = await RequestQueue.open(name="queue"), one_at_a_time
    for urls in batches(waiting):
        await queue.add_requests([f"{url}?waiting" for url in urls])
    started, cpu = time.monotonic(), time.process_time()
    for urls in batches(count):
        await queue.add_requests(urls)
    await settle(queue)
    usage = {"seconds": time.monotonic() - started, "cpu_seconds": time.process_time() - cpu}
    metadata = await queue.get_metadata()
    assert (metadata.handled_request_count, metadata.pending_request_count) == (count, waiting)
    print(json.dumps(usage))


uvloop.run(main())
