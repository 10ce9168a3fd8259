"""The first bytes by which some kinds of picture file are known."""

import os
import re
from pathlib import Path

_HEADER_BYTES = 4096

DEEP_PNG = re.compile(rb"\x89PNG.{20}\x10", re.DOTALL)  # 16 bits a sample
COLOUR_NETPBM = re.compile(rb"P6(?:(?:\s|#[^\n]*\n)+(\d+)){3}\s")  # ends with the white level
HEIF = re.compile(rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1)", re.DOTALL)
# 16 bits a pixel, in bit fields, with the top five for red
BMP_565 = re.compile(rb"BM.{26}\x10\0\x03\0\0\0.{20}\0\xf8\0\0", re.DOTALL)


def first_bytes(path: str | os.PathLike[str]) -> bytes:
    with Path(path).open("rb") as file:
        return file.read(_HEADER_BYTES)
