from skitter.testing import StorageContract


class TestPostgres(StorageContract):
    pass
