"""A real Dask scheduler and worker processes, with every port on loopback."""

from distributed import LocalCluster


def loopback_cluster(workers, threads_each):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=threads_each,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
