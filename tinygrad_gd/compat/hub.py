"""Pretrained weights, kept in the folder where PyTorch keeps them."""

import hashlib
import os
import re
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from tqdm import tqdm as tqdm

from ..serialization import load


def _get_torch_home() -> str:
    cache = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(cache, "torch")))


def get_dir() -> str:
    return os.path.join(_get_torch_home(), "hub")


def download_url_to_file(
    url: str, dst: str | Path, hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Fetch a file. It appears at `dst` only when it is whole."""
    with (
        tempfile.TemporaryDirectory(dir=Path(dst).parent) as folder,
        tqdm(desc=Path(dst).name, unit="B", unit_scale=True, disable=not progress) as bar,
    ):
        partial = Path(folder, "partial")
        urllib.request.urlretrieve(
            url, partial, lambda count, size, total: _advance(bar, size, total)
        )
        with partial.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if not digest.startswith(hash_prefix or ""):
            raise RuntimeError(f"{url} has the hash {digest}, not {hash_prefix}. Try it again.")
        partial.replace(dst)


def _advance(bar: tqdm[Any], size: int, total: int) -> None:
    bar.total = max(total, 0)
    bar.update(size)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: object = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = False,
) -> Any:
    """Load a file from the cache, and download it first if it is not there."""
    name = file_name or Path(urllib.parse.urlparse(url).path).name
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        stated = re.search(r"-([0-9a-f]+)\.", name) if check_hash else None
        download_url_to_file(url, path, stated[1] if stated else None, progress)
    return load(path, map_location)


load_url = load_state_dict_from_url
