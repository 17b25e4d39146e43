"""Where a job's files live: a folder that the nodes share, or `s3://`.

All code works on local paths. For `s3://`, each node has a mirror of the parts that it needs, and
a path within the mirror names its object. On any other path, `publish` and `fetch` copy nothing.
"""

from densecue.storage.claims import claim
from densecue.storage.mirror import (
    address,
    cached,
    fetch,
    is_remote,
    local_path,
    names,
    publish,
    remove,
    require,
    write,
)

__all__ = [
    "address",
    "cached",
    "claim",
    "fetch",
    "is_remote",
    "local_path",
    "names",
    "publish",
    "remove",
    "require",
    "write",
]
