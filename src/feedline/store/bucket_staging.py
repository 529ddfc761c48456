"""A store in a bucket, for writing. Tasks upload shards to their final names, and the manifest follows."""

from feedline.errors import DestinationError
from feedline.store import manifest as manifests
from feedline.store.bucket import Bucket
from feedline.store.lease import Lease
from feedline.store.local import is_store
from feedline.store.staging import LOCK, Staging, is_store_file
from feedline.store.storage import UNFINISHED


class BucketStaging(Staging):
    storage: Bucket

    def __enter__(self) -> BucketStaging:
        bucket = self.storage
        bucket.check_writable()
        if not (is_store(bucket) or bucket.has(UNFINISHED)):
            names = list(bucket.listing("", 1000))
            ours = list(filter(is_store_file, names))
            if len(ours) + (bool(ours) and manifests.NAME in names) < len(names) or bucket.size(""):
                raise self._foreign()
        self._lease = Lease(bucket, f"{UNFINISHED}/{LOCK}")
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._lease.release(error)

    def _move_in(self, manifest: manifests.Manifest) -> None:
        self._lease.renew()

    def _put(self, name: str, content: bytes, durable: bool = True) -> None:
        self._lease.renew()
        self.storage.write(name, content)

    def tidy(self, manifest: manifests.Manifest) -> None:
        self._lease.renew()
        super().tidy(manifest)

    def abandon(self) -> None:
        try:
            self._lease.renew()
        except DestinationError:  # What is there belongs to another writer now.
            return
        self.storage.delete(self._unlisted())
        if not self.was_interrupted_after_publishing():
            self._drop_intent()
        self._remove_work()

    def _remove_work(self) -> None:
        self.storage.delete(f"{UNFINISHED}/{name}" for name in self.storage.names(UNFINISHED) if name != LOCK)
