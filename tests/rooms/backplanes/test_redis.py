"""Redis as it is run: jobs, replicas, TLS, a restricted user, Valkey, and URLs that others share."""

import asyncio
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
import trustme
from websockets.exceptions import InvalidStatus

from framework import App, BackplaneUnavailable, Publisher, RoomEnded, RoomOptions
from framework.rooms.backplane import OutcomeUnknown
from framework.rooms.backplanes.redis import script
from framework.rooms.backplanes.redis.address import PERMISSIONS, parse_address
from tests.support.command import ROOT
from tests.support.programs import free_port
from tests.support.redis import Sentinel
from tests.support.waiting import wait_for


def publish_from_a_bare_app(url, room, data, **options):
    async def job():
        async with app.connect_rooms(url, **options):
            return await app.room(room).publish(data)

    app = App()
    return asyncio.run(job())


def publish_from_a_publisher(url, room, data):
    with Publisher(url) as publisher:
        return publisher.publish(room, data)


def use_everything(cluster, url):
    ann, bob = cluster.join("kept:1", member="ann", meta="here"), cluster.join("kept:1", member="bob")
    first = cluster.call("publish", "kept:1", "first", key="k")
    publish_from_a_publisher(url, "kept:1", "second")
    assert [bob.until("message")["data"] for _ in range(2)] == ["first", "second"]
    ann.ws.send("/typing ann")
    assert bob.until("message")["data"] == "ann"
    assert cluster.call("presence", "kept:1") == [["ann", "here"], ["bob", None]]
    cluster.call("remove", "kept:1", "ann")
    assert bob.until("leave")["data"] == "ann"
    cluster.call("end", "kept:1")
    wait_for(lambda: cluster.members("kept:1") == [])  # or the next to join might hear of Bob's leave
    late = cluster.join("kept:1", since=first)
    assert [late.next(), late.next()] == [("message", "second"), ("end", None)]
    cluster.join("ticks").messages(1)


# Jobs


@pytest.mark.parametrize(
    ("servers", "publish"),
    [
        ("running", publish_from_a_publisher),
        ("unknown", publish_from_a_publisher),
        ("running", partial(publish_from_a_bare_app, history_size=10)),
        ("unknown", partial(publish_from_a_bare_app, history_size=10)),
    ],
)
def test_a_job_never_shrinks_history(start_cluster, redis, publish, servers):
    cluster = start_cluster("redis")
    cursors = cluster.publish("kept:1", "a", "b", "c")
    if servers == "unknown":
        for server in cluster.servers:
            server.stop()
        redis.run("DEL", "framework:1:policies")
    publish(redis.url, "kept:1", "from a job")
    cluster = start_cluster("redis") if servers == "unknown" else cluster
    assert cluster.join("kept:1", since=cursors[0]).messages(3) == ["b", "c", "from a job"]


def test_a_publisher_keeps_what_the_servers_ask_for_and_no_more(start_cluster, redis):
    cluster = start_cluster("redis")
    with Publisher(redis.url) as publisher:
        cursors = [publisher.publish("short:1", {"n": number}) for number in range(5)]
    member = cluster.join("short:1", since=cursors[0])
    assert member.next() == ("gap", None)
    assert member.messages(3) == [{"n": 2}, {"n": 3}, {"n": 4}]


def test_threads_share_a_publisher_and_its_keys_with_the_servers(start_cluster, redis):
    cluster = start_cluster("redis")
    with Publisher(redis.url) as publisher, ThreadPoolExecutor(4) as pool:
        cursors = set(pool.map(lambda _: publisher.publish("kept:1", b"once", key="k"), range(20)))
        assert cursors == {cluster.call("publish", "kept:1", "again", key="k")}
        cluster.call("end", "kept:1")
        with pytest.raises(RoomEnded):
            publisher.publish("kept:1", "late")


def test_a_publishers_repeat_is_unknown_if_its_key_may_be_gone(redis, monkeypatch):
    monkeypatch.setattr("framework.rooms.backplanes.redis.retention.max_keys", lambda _: 1)
    with Publisher(redis.url) as publisher:
        cursors = [publisher.publish("lobby", key, key=key) for key in "ab"]
        assert publisher.publish("lobby", "b", key="b", repeat=True) == cursors[1]
        with pytest.raises(OutcomeUnknown):
            publisher.publish("lobby", "a", key="a", repeat=True)
        with pytest.raises(ValueError, match="needs key="):
            publisher.publish("lobby", "a", repeat=True)


def test_a_publisher_cannot_be_led_to_a_users_inbox(redis):
    with Publisher(redis.url) as publisher, pytest.raises(ValueError, match="the gateway's own"):
        publisher.publish("$gateway:/live ann", {"version": 1, "disconnect": "Bye"})


def test_a_publisher_says_when_redis_is_away_and_recovers(redis):
    with Publisher(redis.url) as publisher:
        publisher.publish("lobby", "before")
        redis.close()
        with pytest.raises(BackplaneUnavailable, match="Cannot publish through Redis"):
            publisher.publish("lobby", "lost")
        redis.start()
        assert publisher.publish("lobby", "after").endswith(".1")


def test_overlapping_connections_on_one_loop_both_work(redis):
    app = App(rooms={"*": RoomOptions(history=10)})

    async def job(wait_for, then):
        async with app.connect_rooms(redis.url):
            await app.room("r").publish("entered")
            await wait_for()
            cursor = await app.room("r").publish("leaving")
        then.set()
        return cursor

    async def both():
        inside, first_left = asyncio.Barrier(2), asyncio.Event()

        async def outlast():
            await inside.wait()
            await first_left.wait()

        return await asyncio.gather(job(inside.wait, first_left), job(outlast, asyncio.Event()))

    assert [cursor.rpartition(".")[2] for cursor in asyncio.run(both())] == ["3", "4"]


# Replicas


@pytest.mark.parametrize("renumbered", [False, True])
def test_a_master_that_was_given_other_data_and_promoted_again_gives_a_gap_and_no_repeats(
    start_cluster, redis, start_redis, renumbered
):
    replica = start_redis()
    replica.follow(redis)
    cluster = start_cluster("redis")
    cluster.publish("kept:1", 1, 2)
    wait_for(lambda: replica.run("LLEN", "framework:1:log:kept:1") == 2)
    replica.promote()
    if renumbered:  # so the client's epoch is one that the replica never hears of
        redis.run("HSET", "framework:1:continuity", "era", "another")
    cursor = cluster.publish("kept:1", 3, 4, 5)[-1]
    redis.follow(replica)
    redis.promote()
    for number in range(6, 10):
        wait_for(lambda n=number: isinstance(cluster.call("publish", "kept:1", n, key=str(n)), str))
    member = wait_for(lambda: try_to_join(cluster, "kept:1", since=cursor))
    assert member.next() == ("gap", None)
    # A worker that publishes before its heartbeat shows the promotion cannot tell which master took that
    # message, so it starts another era. That gap is a false alarm, and repeats nothing. A cursor from an
    # era that Redis never heard of resumes in the latest, so its gap may also cover some of these.
    received = [member.until("message")["data"]]
    assert received[0] in ((6, 7, 8, 9) if renumbered else (6,))
    while received[-1] != 9:
        received.append(member.until("message")["data"])
    assert received == list(range(received[0], 10))


def try_to_join(cluster, room, **query):
    try:
        return cluster.join(room, **query)
    except InvalidStatus:
        return None


def test_a_publisher_follows_sentinel_to_the_new_master(stack, redis, start_redis, tmp_path):
    sentinel = stack.enter_context(closing(Sentinel(tmp_path, redis, start_redis())))
    with Publisher(sentinel.url) as publisher:
        before = publisher.publish("lobby", "before")
        sentinel.fail_over(kill=True)
        after = publisher.publish("lobby", "after", key="k")
    assert before.split(".")[1] != after.split(".")[1]
    assert sentinel.master.run("HLEN", "framework:1:keys") == 1


def test_a_publisher_follows_one_address_to_the_new_master(start_redis, tmp_path_factory):
    """The address is a link to a Unix socket. Open connections go on leading to the former master."""
    directory = tmp_path_factory.mktemp("s")
    old, new = (start_redis("--unixsocket", directory / name) for name in ("old", "new"))
    (address := directory / "master").symlink_to("old")
    with Publisher(f"unix://{address}") as publisher:
        publisher.publish("lobby", "before")
        old.follow(new)
        address.unlink()
        address.symlink_to("new")
        with pytest.raises(BackplaneUnavailable):
            publisher.publish("lobby", "refused")
        assert publisher.publish("lobby", "after").endswith(".1")


def test_a_first_replica_is_no_reason_for_a_gap(start_cluster, redis, start_redis):
    cluster = start_cluster("redis")
    [cursor] = cluster.publish("kept:1", "before")
    start_redis().follow(redis)
    cluster.publish("kept:1", "after")
    assert cluster.join("kept:1", since=cursor).messages(1) == ["after"]


# Servers and users


def test_valkey(start_cluster, start_redis):
    url = start_redis(program="valkey-server").url
    use_everything(start_cluster(url), url)


def test_tls_is_verified(start_cluster, start_redis, tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "redis.pem"
    )
    start_redis("--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no")
    with pytest.raises(ConnectionError, match="certificate verify failed"):
        publish_from_a_bare_app(f"rediss://127.0.0.1:{port}", "lobby", "hello")
    url = f"rediss://127.0.0.1:{port}/2?ssl_ca_certs={tmp_path}/ca.pem"
    use_everything(start_cluster(url), url)


def test_a_unix_socket(start_cluster, start_redis, tmp_path_factory):
    start_redis("--unixsocket", path := tmp_path_factory.mktemp("s") / "s")
    use_everything(start_cluster(f"unix://{path}?db=1"), f"unix://{path}?db=1")


def add_user(redis, permissions):
    redis.run("ACL", "SETUSER", "rooms", "on", ">p@ss", *permissions.split())
    return redis.url.replace("://", "://rooms:p%40ss@")


def test_a_user_with_just_the_documented_permissions(start_cluster, redis, caplog):
    assert PERMISSIONS in (ROOT / "docs/redis.md").read_text()
    url = add_user(redis, PERMISSIONS)
    use_everything(start_cluster(url), url)
    assert "Lost Redis" not in caplog.text


@pytest.mark.parametrize("permissions", ["~* &* +@all -@dangerous", "~* +@all", "~other:* &* +@all"])
def test_a_user_who_lacks_a_permission_is_told_which_are_needed(redis, permissions):
    url = add_user(redis, permissions)
    with pytest.raises(ConnectionError) as refusal:
        publish_from_a_bare_app(url, "lobby", "hello")
    assert PERMISSIONS in str(refusal.value) and "p%40ss" not in str(refusal.value)
    with pytest.raises(BackplaneUnavailable, match="ACL user needs"):
        publish_from_a_publisher(url, "lobby", "hello")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--cluster-enabled", "yes", "--cluster-port", "{port}"], "cluster mode"),
        (["--maxmemory-policy", "allkeys-lru"], "allkeys-lru.*noeviction"),
    ],
)
def test_a_redis_that_is_unfit_is_refused_with_the_reason(start_redis, flags, complaint):
    url = start_redis(*(flag.format(port=free_port()) for flag in flags)).url
    with pytest.raises(ConnectionError, match=complaint):
        publish_from_a_bare_app(url, "lobby", "hello")
    with pytest.raises(BackplaneUnavailable, match=complaint):
        publish_from_a_publisher(url, "lobby", "hello")


def test_scripts_need_not_be_allowed_to_call_info(start_cluster, redis, monkeypatch):
    """No setting of Redis forbids that to scripts alone, so the script is given a `call` that refuses it."""
    real = script.source

    def source(*arguments, **keywords):
        guard = "function(name, ...) assert(name:upper() ~= 'INFO') return redis.call(name, ...) end"
        before, after = real(*arguments, **keywords).split("redis.call")
        return before + guard + after

    monkeypatch.setattr(script, "source", source)
    use_everything(start_cluster(redis.url), redis.url)


@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
def test_a_full_server_costs_at_most_the_join_and_recovers(start_cluster, start_redis, program, caplog):
    """Some versions refuse SUBSCRIBE when they are full."""
    redis = start_redis(program=program)
    cluster = start_cluster(redis.url)
    witness = cluster.join("lobby")
    cluster.publish("brief:1", "expires")
    redis.run("CONFIG", "SET", "maxmemory", 1)
    try_to_join(cluster, "new")
    wait_for(lambda: not redis.run("EXISTS", "framework:1:log:brief:1"))
    redis.run("CONFIG", "SET", "maxmemory", 0)
    member = cluster.join("new")
    for room, reader in (("new", member), ("lobby", witness)):
        cluster.publish(room, "taken")
        assert reader.messages(1) == ["taken"]
    assert "Lost Redis" not in caplog.text


# Connections


def test_our_own_lag_is_not_an_outage(redis, monkeypatch, caplog):
    monkeypatch.setattr("framework.rooms.backplanes.redis.session.TIMEOUT", 1.0)
    app = App()

    async def block():
        async with app.connect_rooms(redis.url), app.rooms.here().backplane.lease("singleton"):
            publishing = asyncio.create_task(app.room("r").publish("under way"))
            await asyncio.sleep(0)
            time.sleep(1.2)
            await publishing
            await asyncio.sleep(0.3)  # past the next check
            await app.room("r").publish("after")

    asyncio.run(block())
    assert "Lost Redis" not in caplog.text


def test_options_for_other_clients_in_a_shared_url_do_no_harm(start_cluster, redis):
    cluster = start_cluster(f"{redis.url}?socket_timeout=5&decode_responses=true&health_check_interval=1")
    member = cluster.join("kept:1")
    redis.run("CLIENT", "KILL", "TYPE", "pubsub")
    publish_from_a_publisher(redis.url, "kept:1", "while away")
    assert member.messages(1) == ["while away"]
    assert wait_for(lambda: try_to_join(cluster, "another"))


def test_a_removal_while_a_worker_is_cut_off_still_takes_effect(start_cluster, redis):
    async def remove():
        async with app.connect_rooms(redis.url):
            redis.run("CLIENT", "KILL", "TYPE", "pubsub", "ID", anns_worker["id"])
            await app.room("kept:1").remove("ann")
            await app.room("kept:1").publish("secret")

    app, cluster = App(), start_cluster("redis")
    ann = cluster.join("kept:1", member="ann")
    ann.until("join")
    anns_worker = max(redis.run("CLIENT LIST"), key=lambda each: int(each["sub"]))
    asyncio.run(remove())
    assert ann.next() == ("leave", "ann")
    assert ann.worker()


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("redis://127.0.0.1?timeout=5", "timeout"),
        ("redis://127.0.0.1?socket_connect_timeout=soon", "socket_connect_timeout"),
        ("redis://127.0.0.1?ssl_ca_certs=ca.pem", "ssl_ca_certs"),
        ("redis://:secret@127.0.0.1/rooms", "number of a database"),
        ("redis://:secret@127.0.0.1:port", "[Pp]ort"),
        ("redis+sentinel://:secret@127.0.0.1", "A Sentinel URL is like"),
        ("http://:secret@127.0.0.1", "A Redis URL is like"),
        ("redis://:secret#x@127.0.0.1/0", "%23"),
        ("redis://:secret/x@127.0.0.1/0", "%2F"),
        ("redis://secret:1?x@127.0.0.1/0", "%3F"),
        ("redis://:x@secret/0@127.0.0.1", "%2F"),
        ("redis://:[secret]@127.0.0.1", "wrong host or port"),
        ("redis://:secret\u2100@127.0.0.1", "wrong host or port"),
        ("redis://:secret", "wrong host or port"),
        ("redis://127.0.0.1?password=x&secret=1", "%26"),
        ("redis://127.0.0.1?password=x#secret", "%23"),
        ("redis+sentinel://:secret#x@127.0.0.1/main", "%23"),
        ("redis+sentinel://:secret/main", "wrong host or port"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, complaint):
    with pytest.raises(ValueError, match=complaint) as refusal:
        Publisher(url)
    assert "secret" not in "".join(traceback.format_exception(refusal.value))


def test_a_password_may_have_an_at_sign_and_is_not_in_the_repr():
    for url in ("redis://:p@ssword@127.0.0.1", "redis://127.0.0.1/0?password=p@ssword"):
        assert parse_address(url).options["password"] == "p@ssword"
        assert "p@ssword" not in repr(parse_address(url))


def test_a_sentinel_url_has_hosts_a_name_and_two_passwords():
    address = parse_address("redis+sentinel://app:one@127.0.0.1,[::1]:5000/main/3?sentinel_password=two")
    assert (address.sentinels, address.service) == ([("127.0.0.1", 26379), ("::1", 5000)], "main")
    assert (address.database, address.options["password"], address.sentinel_options["password"]) == (
        3,
        "one",
        "two",
    )
