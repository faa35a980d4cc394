"""Prepares MNIST (LeCun, Cortes and Burges) from its four IDX files."""

import gzip
import hashlib
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrig.data.download import Checksum, addresses_of, download
from fedrig.data.sources import GZIP_MAGIC
from fedrig_core.data.prepared import Prepared, Samples, save_prepared
from fedrig_core.errors import InputError

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist",
)
# Each file's MD5, as it is published and unpacked.
MD5S = {
    "train-images-idx3-ubyte": ("f68b3c2dcbeaaa9fbdd348bbdeb94873", "6bbc9ace898e44ae57da46a324031adb"),
    "train-labels-idx1-ubyte": ("d53e105ee54ea40749a09fcbcd1e9432", "a25bea736e30d166cdddb491f175f624"),
    "t10k-images-idx3-ubyte": ("9fb629c4189551a2d022fa330f9573f3", "2646ac647ad5339dbf082846283269ea"),
    "t10k-labels-idx1-ubyte": ("ec29112dd5afa0611ce80d1b7f02629c", "27ae3e4e09519cfbb04c329615203637"),
}
_IMAGES_HEADER_BYTES, _LABELS_HEADER_BYTES = 16, 8


def prepare_mnist(folder: Path, source: Path | None) -> None:
    def values(name: str, header_bytes: int) -> NDArray[np.uint8]:
        content = _downloaded(name, folder.parent / "downloads") if source is None else _found(name, source)
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    def samples(prefix: str) -> Samples:
        images = values(f"{prefix}-images-idx3-ubyte", _IMAGES_HEADER_BYTES)
        labels = values(f"{prefix}-labels-idx1-ubyte", _LABELS_HEADER_BYTES)
        return Samples(images.reshape(-1, 28, 28), labels.astype(np.int64))

    save_prepared(folder, Prepared(samples("train"), samples("t10k")))


def _downloaded(name: str, downloads: Path) -> bytes:
    by_hand = (
        "Try again, or fetch the four IDX files yourself and run: fedrig data prepare mnist --from FOLDER"
    )
    addresses, checksum = addresses_of("mnist", f"{name}.gz", MIRRORS), Checksum("md5", MD5S[name][0])
    return gzip.decompress(download(addresses, downloads / f"{name}.gz", checksum, by_hand).read_bytes())


def _found(name: str, source: Path) -> bytes:
    """Finds a file by name and checksum. Archive tools alter the name, and Fashion-MNIST shares it."""
    if not source.is_dir():
        raise InputError(
            f"--from {source}: that is not a folder. Name the folder with MNIST's four IDX files, "
            "unpacked if they came in an archive."
        )
    pattern = name.replace("-idx", "[-.]idx")
    matches = (path for suffix in (".gz", "") for path in sorted(source.rglob(pattern + suffix)))
    faults = []
    for path in filter(Path.is_file, matches):
        try:
            content = _unpacked(path.read_bytes())
        except (OSError, EOFError, zlib.error) as error:
            faults.append(f"{path} cannot be read ({error})")
            continue
        if hashlib.md5(content, usedforsecurity=False).hexdigest() == MD5S[name][1]:
            return content
        faults.append(f"{path} is damaged, or is not MNIST's: its checksum is wrong")
    if faults:
        raise InputError(f"{'; '.join(faults)}. Download it again.")
    raise InputError(f"{source} has no {name}.gz or {name}. It should hold MNIST's four IDX files.")


def _unpacked(content: bytes) -> bytes:
    """Unpacks `content` if it is gzipped. Some browsers unpack a download and keep its name."""
    return gzip.decompress(content) if content.startswith(GZIP_MAGIC) else content
