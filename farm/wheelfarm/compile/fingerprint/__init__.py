"""Decides, from the compiler's front end alone, whether two compiles would give the same PTX."""

from wheelfarm.compile.fingerprint.digest import VERSION, Fingerprint, fingerprint

__all__ = ["VERSION", "Fingerprint", "fingerprint"]
