"""Deciding what a channel offers: yanking, removing, promoting and retiring."""

from collections.abc import Callable, Collection

from packaging.utils import parse_wheel_filename

from wheelfarm.errors import InputError, WheelfarmError
from wheelfarm.names import Channel
from wheelfarm.store import manifests
from wheelfarm.store.documents import now
from wheelfarm.store.manifests import Draft
from wheelfarm.store.models import Wheel
from wheelfarm.store.store import Store


def yank(store: Store, channel: Channel, filenames: Collection[str], reason: str = "") -> None:
    """Keep resolvers from choosing these wheels. Locks that name them still install."""

    def mark(wheel: Wheel) -> None:
        wheel.yanked = reason

    _edit_wheels(store, channel, filenames, mark)


def unyank(store: Store, channel: Channel, filenames: Collection[str]) -> None:
    def mark(wheel: Wheel) -> None:
        wheel.yanked = None

    _edit_wheels(store, channel, filenames, mark)


def remove(store: Store, channel: Channel, filenames: Collection[str]) -> None:
    """Stop serving these wheels and leave their bytes to `gc`. Their names stay used."""

    def mark(wheel: Wheel) -> None:
        wheel.removed = True

    _edit_wheels(store, channel, filenames, mark)


def _edit_wheels(store: Store, channel: Channel, filenames: Collection[str], mark: Callable[[Wheel], None]) -> None:
    def change(draft: Draft) -> None:
        for filename in filenames:
            wheels = draft.project(parse_wheel_filename(filename)[0]).wheels
            wheel = next((wheel for wheel in wheels if wheel.filename == filename), None)
            if wheel is None:
                raise InputError(f"{channel} has no wheel {filename}.")
            mark(wheel)

    manifests.edit(store.backend, channel, change)


def promote(store: Store, channel: Channel, *, require_verified: bool = False) -> list[Wheel]:
    """Release all of a channel's held wheels in one step, or none. Those that were yanked meanwhile stay held."""

    def change(draft: Draft) -> list[Wheel]:
        wheels = (wheel for project in draft.projects() for wheel in project.wheels)
        held = [wheel for wheel in wheels if wheel.held and not wheel.removed and wheel.yanked is None]
        unverified = [wheel for wheel in held if not wheel.verified]
        if require_verified and unverified:
            lines = [
                f"  {one.filename}: {'failed' if one.verifications else 'not tried'} on a GPU" for one in unverified
            ]
            advice = "Run `wheelfarm verify` on a machine with a GPU, or yank them."
            raise WheelfarmError("\n".join([f"{channel}: nothing was promoted, because of:", *lines, advice]))
        for wheel in held:
            wheel.held = False
        return held

    return manifests.edit(store.backend, channel, change)


def retire(store: Store, channel: Channel) -> None:
    """Take a channel out of service. Its wheels stay until `gc` removes them."""

    def change(draft: Draft) -> None:
        draft.record.retired = draft.record.retired or now()

    manifests.edit(store.backend, channel, change, retired_too=True)


def unretire(store: Store, channel: Channel) -> None:
    def change(draft: Draft) -> None:
        draft.record.retired = None

    manifests.edit(store.backend, channel, change, retired_too=True)
