from remote_support import own_cache, proxy, s3  # noqa: F401
