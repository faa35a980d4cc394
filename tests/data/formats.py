"""Small made-up files in the formats that the benchmarks are published in."""

import gzip
import io
import json
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import parquet


def write_leaf(path, users):
    """`users` maps names to (x, y). `num_samples` is wrong, as it is in real files."""
    data = {name: {"x": x, "y": y} for name, (x, y) in users.items()}
    content = json.dumps({"users": list(users), "num_samples": [1] * len(users), "user_data": data}).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def leaf_folder(folder, train, test):
    write_leaf(folder / "train" / "all_data_niid_train_9.json", train)
    write_leaf(folder / "test" / "all_data_niid_test_9.json.gz", test)
    return folder


def picture(pixels, kind="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return {"bytes": file.getvalue(), "path": None}


def parquet_bytes(**columns):
    parquet.write_table(pa.table(columns), file := io.BytesIO(), row_group_size=7)
    return file.getvalue()


def femnist_table(images, writers, labels):
    return parquet_bytes(
        image=[picture(each) for each in images],
        writer_id=writers,
        hsf_id=[0] * len(labels),
        character=labels,
    )


def face(smiles, random):
    """Of CelebA's size: a skin tone with noise, and a mouth that bends up or down."""
    rows, columns = np.mgrid[:218, :178]
    pixels = random.integers(90, 200, 3) + random.integers(-20, 20, (218, 178, 1))
    across = (columns - 89 - random.integers(-8, 9)) / 45
    mouth = 150 + random.integers(-8, 9) + (20 - 40 * across**2) * (1 if smiles else -1)
    pixels[(abs(rows - mouth) < 6) & (abs(across) < 1)] = 20
    return pixels.astype(np.uint8)


def celeba_folder(folder, sizes):
    """As its authors publish it. Returns each picture's (name, celebrity, whether it smiles)."""
    random = np.random.default_rng(0)
    owners = random.permutation(np.repeat(np.arange(1, len(sizes) + 1), sizes)).tolist()
    rows = [(f"{number:06}.jpg", owner, random.random() < 0.5) for number, owner in enumerate(owners, 1)]
    (folder / "img_align_celeba").mkdir(parents=True)
    for name, _, smiles in rows:
        (folder / "img_align_celeba" / name).write_bytes(picture(face(smiles, random), "JPEG")["bytes"])
    (folder / "identity_CelebA.txt").write_text("".join(f"{name} {owner}\n" for name, owner, _ in rows))
    lines = [f"{name}  1 {1 if smiles else -1:2} -1" for name, _, smiles in rows]
    (folder / "list_attr_celeba.txt").write_text("\r\n".join([str(len(rows)), "Bald Smiling Young ", *lines]))
    return rows


def comments(texts):
    """Reddit's (x, y) for one author."""

    def pieces(tokens, length):
        padded = tokens + ["<PAD>"] * (length - len(tokens))
        return [padded[first : first + 10] for first in range(0, length, 10)]

    x, y = [], []
    for text in texts:
        tokens = ["<BOS>", *text.split(), "<EOS>"]
        length = -(-len(tokens) // 10) * 10
        targets = pieces(tokens[1:], length)
        counted = [[int(token != "<PAD>") for token in piece] for piece in targets]
        x.append(pieces(tokens, length))
        y.append({"target_tokens": targets, "count_tokens": counted, "subreddit": "a", "score": 1})
    return x, y


def windows(text):
    """Shakespeare's (x, y) for one role."""
    return [text[first : first + 80] for first in range(len(text) - 80)], list(text[80:])


def archive(files, kind):
    """Packs `files`, which maps names to bytes, as a "zip", or as a tar with the compression `kind`."""
    packed = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
    else:
        with tarfile.open(fileobj=packed, mode=f"w:{kind}") as tar:
            for name, content in files.items():
                (info := tarfile.TarInfo(name)).size = len(content)
                tar.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
