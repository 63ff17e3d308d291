"""lease_cycle.py URL COUNT WAITING: lease and settle COUNT requests, and print the time taken.

WAITING others are queued beforehand: half ahead of them on another host, and half behind them on
theirs. The server's statistics stay those of the empty table.
"""

import json
import statistics
import sys
import time

import psycopg
import uvloop

from skitter import PostgresStorage
from skitter.crawler.runs import Run, RunRecord
from skitter.storage.ledger import Batch, Settlement, State, Terms

BATCH, HOST = 100, "127.0.0.1:80"
FILL = """
INSERT INTO skitter_storage.requests (storage, key, host, state, rank, depth, is_counted, data)
SELECT %s, convert_to('http://' || %s || '/' || to_hex(n), 'utf8'), %s, 0, %s + n, 0, 1,
    repeat('x', 150)::bytea
FROM generate_series(1, %s) AS n"""
url, count, waiting = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


async def main():
    async with PostgresStorage(url) as storage:
        run = await Run.open(storage, RunRecord(name="queue", number=1))
        with psycopg.connect(url, autocommit=True) as session:
            session.execute("ALTER TABLE skitter_storage.requests SET (autovacuum_enabled = off)")
            session.execute("ANALYZE")
            for host, rank in (("127.0.0.2:80", 0.0), (HOST, 1e12)):
                session.execute(FILL, (run.queue.backend.id, host, host, rank, waiting // 2))
            session.execute("CHECKPOINT")
        await run.queue.add_requests(f"http://127.0.0.1/pages/{n}" for n in range(count))
        ledger = run.ledger(Terms(shared=True))
        await ledger.join()
        leases, times, cpu = [], [], time.process_time()
        for left in range(count, -BATCH, -BATCH):
            done = [Settlement(lease, State.DONE) for lease in leases]
            began = time.monotonic()
            leases = (await ledger.commit(Batch(done, wanted={HOST: min(BATCH, left)}))).leases[
                HOST
            ]
            times.append(time.monotonic() - began)
        usage = {"seconds": sum(times), "cpu_seconds": time.process_time() - cpu}
        await ledger.leave()
        assert (await run.queue.get_metadata()).handled_request_count == count
    print(json.dumps(usage | {"median": statistics.median(times)}))


uvloop.run(main())
