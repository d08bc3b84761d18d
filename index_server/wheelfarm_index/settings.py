"""What an operator decides about a server."""

from dataclasses import dataclass

DEFAULT_MAX_UPLOAD = 8 << 30


@dataclass(frozen=True, kw_only=True)
class Settings:
    upstream: str
    """The simple index to which `/all/` sends other names. It ends in a slash and holds no credentials."""
    public: bool = False
    """Reading needs no token."""
    root_path: str = ""
    """The prefix under which a proxy shows the server, such as `/wheels`."""
    stream: bool = False
    """Pass files through the server even when the store could give presigned URLs."""
    max_upload: int = DEFAULT_MAX_UPLOAD
    access_log: bool = True
