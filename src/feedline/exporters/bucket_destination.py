"""Where an export goes, when that is a bucket.

One file is made locally and appears whole. The shards of a folder are uploaded to a hidden folder as they are
finished, and copied into place once all are there; a bucket cannot do that in one step.
"""

import contextlib
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

from feedline.errors import DestinationError, StorageError, UsageError
from feedline.exporters.destination import Destination, Owns
from feedline.exporters.job import Outbox
from feedline.source.run import in_order
from feedline.store.bucket import Bucket
from feedline.store.lease import Lease

_LOCK, _INTENT = "lock", "publishing"
_REQUESTS = 8


class BucketDestination(Destination):
    def __init__(self, bucket: Bucket, overwrite: bool, owns: Owns | None) -> None:
        bucket.check_writable()
        self.path, self.overwrite, self.owns, self._bucket = bucket.path, overwrite, owns, bucket
        parent, _, name = bucket.address.prefix.rpartition("/")
        if not name:
            raise UsageError(f"name a file or folder within {bucket.path} to export to")
        self._staging = f"/{parent}/.{name[:200]}.feedline-unfinished"

    def __enter__(self) -> BucketDestination:
        with contextlib.ExitStack() as undo:
            self._temporary = undo.enter_context(tempfile.TemporaryDirectory(prefix="feedline-"))
            self.work = os.path.join(self._temporary, "work")
            self.result = os.path.join(self.work, "result")
            # What an interrupted publication left is no reason to refuse the rerun.
            self.overwrite |= _INTENT in self._bucket.names(self._staging)
            self._check()
            self._lease = Lease(self._bucket, f"{self._staging}/{_LOCK}")
            undo.push(self._leave)
            self.start_again()
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        self._undo.__exit__(*failure)  # type: ignore[arg-type]

    def _leave(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if not isinstance(error, ConnectionError):
                with contextlib.suppress(DestinationError, StorageError):
                    self._lease.renew()
                    left = set(self._bucket.names(self._staging)) - {_LOCK, _INTENT if error else _LOCK}
                    self._bucket.delete(f"{self._staging}/{name}" for name in left)
        finally:
            self._lease.release(error)

    def start_again(self) -> None:
        super().start_again()
        self.outbox = Outbox(self._bucket, self._staging) if self.owns else None

    def publish(self) -> None:
        bucket = self._bucket
        self._lease.renew()
        self._check()
        if self.outbox is None:
            bucket.upload(self.result, "")
            return
        bucket.write(f"{self._staging}/{_INTENT}", b"folder")
        bucket.delete(bucket.listing(""))  # So that old and new shards are never there together.
        copies = (partial(bucket.copy, sent, name) for name, sent in self.outbox.places.items())
        list(in_order(copies, _REQUESTS))
        # The files that list the shards come last, and among them the topmost.
        for file in sorted(
            filter(Path.is_file, Path(self.result).rglob("*")), key=lambda file: -len(file.parts)
        ):
            bucket.upload(str(file), str(file.relative_to(self.result)))

    def _check(self) -> None:
        below, size = self._bucket.listing(""), self._bucket.size("")
        if size if self.owns else below:
            raise self._wrong_kind()
        for name in below:
            if not self._owns_object(name):
                raise self._foreign(name)
        if (below if self.owns else size is not None) and not self.overwrite:
            raise self._taken()

    def _owns_object(self, name: str) -> bool:
        """Some files are told by their content, which a format reads from a local folder."""
        assert self.owns is not None
        seen = os.path.join(self._temporary, "seen")
        try:
            return self.owns(seen, name)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(copy := os.path.join(seen, name)), exist_ok=True)
        Path(copy).write_bytes(self._bucket.read(name, 0, 1 << 20) or b"")
        try:
            return self.owns(seen, name)
        finally:
            shutil.rmtree(seen)
