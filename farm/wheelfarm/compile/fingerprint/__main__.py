"""Prints a fingerprint as JSON: `python -m wheelfarm.compile.fingerprint GPU_FILE PREPROCESSED`."""

import gc
import json
import sys
from dataclasses import asdict
from pathlib import Path

from wheelfarm.compile.fingerprint import fingerprint


def main(arguments: list[str]) -> int:
    if len(arguments) != 2:
        print("usage: python -m wheelfarm.compile.fingerprint GPU_FILE PREPROCESSED", file=sys.stderr)
        return 2
    # Hundreds of thousands of declarations and no cycles: collecting would only cost time.
    gc.disable()
    print(json.dumps(asdict(fingerprint(Path(arguments[0]), Path(arguments[1])))))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
