"""Stores keep bytes under keys, in a folder or in a bucket. They know nothing of runs.

    base.py                The interfaces, and how to write a new store. Start here.
    locations.py           `open_store`, which makes a store from what a user gives.
    folder.py              `Folder`, on a local or shared disk.
    growing_file.py        A file in a `Folder` that is appended to.
    object_store.py        `ObjectStore`, in S3, GCS or Azure.
    filesystem_store.py    `FilesystemStore`, on a user's pyarrow or fsspec filesystem.
    retrying.py            `RetryingBucket`, which wraps either of those two to ride out outages.
    client_errors.py       Turns a client's error into a short one without secrets.
    parallel.py            Makes many requests at once.

These serve `ObjectStore`:

    address.py             Parses a URI and `storage_options`.
    connection.py          Builds the clients, with their credentials and region.
    aws_settings.py, azure_settings.py, google_credentials.py
                           Each cloud's settings that the client library does not read itself.
    arrow_filesystem.py    Shows a bucket to users as a pyarrow filesystem.
"""

from typing import TYPE_CHECKING

from steadytune import _imports

if TYPE_CHECKING:
    from steadytune.storage.stores import address
    from steadytune.storage.stores.client_errors import RefusedError
    from steadytune.storage.stores.filesystem_store import FilesystemStore, is_arrow
    from steadytune.storage.stores.object_store import ObjectStore

__all__ = ["FilesystemStore", "ObjectStore", "RefusedError", "address", "is_arrow"]

# A run in a folder needs none of these, and neither do its workers.
_imports.load_when_used(
    __name__,
    {
        "FilesystemStore": "filesystem_store",
        "ObjectStore": "object_store",
        "RefusedError": "client_errors",
        "is_arrow": "filesystem_store",
    },
)
