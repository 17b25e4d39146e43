"""Where a job's files live: a folder that the nodes share, `s3://` or `gs://`.

All code works on local paths. For a bucket, each node has a mirror of the parts that it needs, and
a path within the mirror names its object. On any other path, `publish` and `fetch` copy nothing.
"""

from densecue.storage.cache import (
    CHECKSUMS,
    cached,
    damage_error,
    find_damage,
    require_undamaged,
    write_checksums,
)
from densecue.storage.mirror import (
    address,
    claim,
    fetch,
    is_remote,
    local_path,
    names,
    output_folder,
    output_path,
    publish,
    remove,
    require,
    require_claimable,
    require_local,
    with_addresses,
    write,
)

__all__ = [
    "CHECKSUMS",
    "address",
    "cached",
    "claim",
    "damage_error",
    "fetch",
    "find_damage",
    "is_remote",
    "local_path",
    "names",
    "output_folder",
    "output_path",
    "publish",
    "remove",
    "require",
    "require_claimable",
    "require_local",
    "require_undamaged",
    "with_addresses",
    "write",
    "write_checksums",
]
