"""The suites that every backend passes, with this folder's `storage`: PostgreSQL."""

from skitter.testing import StorageContract
from tests.library.test_runs import (  # noqa: F401
    test_a_finished_crawl_runs_anew_and_keeps_the_old_results,
    test_a_supplied_queue,
    test_every_page_once_on_every_backend,
    test_failed_requests_can_be_queued_again,
    test_raising_the_page_limit_continues,
    test_urls_that_end_at_one_page_give_one_record,
)


class TestPostgres(StorageContract):
    pass
