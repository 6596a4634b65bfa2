import os

import pytest

# By default Ray's workers yield to every other process, and on a busy machine they hardly start.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
# TRL and `datasets` would otherwise report each use to their makers.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_UPDATE_DOWNLOAD_COUNTS="0")


@pytest.fixture(scope="session")
def ray():
    import ray

    ray.init("local", num_cpus=3, include_dashboard=False, _node_ip_address="127.0.0.1")
    yield ray
    ray.shutdown()
