"""Run folders on a local disk or in Google Cloud Storage. Nothing here imports JAX."""

from rlx.storage.lease import Lease as Lease
from rlx.storage.paths import as_path as as_path
from rlx.storage.paths import open_store as open_store
from rlx.storage.run_folder import FORMAT_VERSION as FORMAT_VERSION
from rlx.storage.run_folder import RunFolder as RunFolder
from rlx.storage.store import Store as Store
