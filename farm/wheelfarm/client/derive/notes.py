"""What a project can drop once its extensions come from the farm."""

from collections.abc import Iterator, Set

from wheelfarm.client.requirements import Requirements, urls


def no_longer_needed(requirements: Requirements, packages: Set[str]) -> Iterator[str]:
    for workaround in requirements.workarounds:
        if workaround.package in packages or (packages and workaround.package is None):
            about = workaround.package or "the farm's packages"
            yield f"{workaround.place}: {workaround.setting} is no longer needed for {about}: nothing is left to build."
    for found in requirements.dependencies:
        version = found.pinned
        if found.name in packages and version and (version.local or urls.filename(found.url or "").endswith(".whl")):
            yield f"{found.place}: this pins one build of {found.name}. Ask for =={version.public} to get the farm's."
        elif found.name in packages and urls.filename(found.url or "").endswith((".tar.gz", ".zip")):
            yield (
                f"{found.place}: the matrix builds {found.name} from the default index's sdist, not from this archive. "
                "If they differ, unpack it and name it by `path`."
            )
