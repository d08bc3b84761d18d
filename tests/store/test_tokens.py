"""Tokens, and the commands for them."""

import json
from datetime import timedelta

import pytest

from support.cli import wheelfarm
from support.stores import CHANNEL, OTHER_CHANNEL
from wheelfarm.store import open_store
from wheelfarm.store.documents import now


def test_create_prints_only_the_secret_and_stores_only_its_hash(location):
    secret, rest = wheelfarm("token", "create", "ci", "--write", "--store", location).stdout.split("\n")
    store = open_store(location, must_exist=True)
    token = store.tokens.read().check(secret)
    assert (rest, token.name, token.write, token.reaches(CHANNEL)) == ("", "ci", True, True)
    assert not any(secret.encode() in store.backend.get(entry.key).data for entry in store.backend.list())
    assert [store.tokens.read().check(wrong) for wrong in ("", secret[:-1], token.sha256, "\udc80")] == [None] * 4


def test_a_store_stays_private_after_its_last_token_is_revoked(store, cli):
    first = store.tokens.create("ci")
    cli(store, "token", "create", "ci", status=2)
    cli(store, "token", "revoke", "ci")
    assert store.tokens.read().check(first) is None
    assert store.tokens.read().ever_had_one
    second = store.tokens.create("ci")
    assert (store.tokens.read().check(first), store.tokens.read().check(second).name) == (None, "ci")


def test_a_token_expires_in_a_list_that_was_read_before(local, cli, monkeypatch):
    secret = cli(local, "token", "create", "intern", "--expires", "90d").out.strip()
    tokens = local.tokens.read()
    for days, works in ((89, True), (91, False)):
        monkeypatch.setattr("wheelfarm.store.tokens.now", lambda days=days: now() + timedelta(days=days))
        assert (tokens.check(secret) is not None) == works


@pytest.mark.parametrize("limit", [CHANNEL, "*-a100"])
def test_a_token_reaches_only_its_channels(local, cli, limit):
    secret = cli(local, "token", "create", "team", "--channel", limit).out.strip()
    token = local.tokens.read().check(secret)
    assert [token.reaches(channel) for channel in (CHANNEL, OTHER_CHANNEL, f"{CHANNEL}x")] == [True, False, False]
    assert not token.write


def test_the_list_shows_no_secret_and_no_hash(local, cli):
    secret = cli(local, "token", "create", "team", "--channel", CHANNEL, "--expires", "2999-01-31").out.strip()
    text, as_json = cli(local, "token", "list").out, cli(local, "token", "list", "--json").out
    assert text.splitlines()[1].split()[:3] == ["team", "read", "active"]
    assert json.loads(as_json)[0]["expires"] == "2999-01-31T00:00:00Z"
    assert not any(word in text + as_json for word in (secret, local.tokens.read().check(secret).sha256))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["create", "two words"], "cannot name a token"),
        (["create", "ci", "--channel", "a100"], "is not a channel name"),
        (["create", "ci", "--expires", "soon"], "neither a duration"),
        (["create", "ci", "--expires", "90"], "neither a duration"),
        (["create", "ci", "--expires", "2001-01-01"], "not in the future"),
        (["revoke", "nobody"], "no token has that name"),
    ],
)
def test_bad_input_is_named_and_leaves_the_store_public(local, cli, arguments, message):
    assert message in cli(local, "token", *arguments, status=2).err
    assert not local.tokens.read().ever_had_one
