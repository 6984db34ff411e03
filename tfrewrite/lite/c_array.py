"""A flatbuffer as a source file and a header, which compile as C and as C++."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from tfrewrite.frontend.formats.destinations import SIGNED

_BYTES_PER_LINE = 16


def symbol_for(stem: str) -> str:
    """Its suffixes keep a name such as `int` from being a keyword."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def source(content: bytes, stem: str) -> str:
    name, starts = symbol_for(stem), range(0, len(content), _BYTES_PER_LINE)
    rows = (",".join(f"0x{byte:02x}" for byte in content[start : start + _BYTES_PER_LINE]) for start in starts)
    return f"""\
/* {SIGNED} */
#include "{stem}.h"

#ifdef __cplusplus
alignas(16)
#else
_Alignas(16)
#endif
const unsigned char {name}_data[{name.upper()}_DATA_SIZE] = {{
{"".join(f"{row},{chr(10)}" for row in rows)}}};
"""


def header(size: int, stem: str, arena_bytes: int | None, notes: Sequence[str]) -> str:
    """`notes` may hold names from the model."""
    name = symbol_for(stem)
    comment = "".join(f" * {_harmless(note)}\n" for note in notes)
    arena = f"/* As measured on a 64-bit host. */\n#define {name.upper()}_ARENA_SIZE {arena_bytes}\n" * bool(
        arena_bytes
    )
    return f"""\
/* {SIGNED}
{comment} */
#ifndef {name.upper()}_DATA_H_
#define {name.upper()}_DATA_H_

#define {name.upper()}_DATA_SIZE {size}
{arena}
#ifdef __cplusplus
extern "C" {{
#endif
extern const unsigned char {name}_data[{name.upper()}_DATA_SIZE];
#ifdef __cplusplus
}}
#endif

#endif
"""


def _harmless(text: str) -> str:
    """One line of ASCII that neither ends the comment, nor starts one, nor holds a trigraph."""
    return re.sub(r"[*?]", lambda found: f"\\x{ord(found.group()):02x}", json.dumps(text)[1:-1])
