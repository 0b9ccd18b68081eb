-- Every change to the rooms in Redis is made by one script: the files of this folder, joined by script.py,
-- which also supplies the constants in capitals. A script runs alone, so this is what orders messages.
--
-- Keys, after the prefix, whose number is the version of this layout:
--   run             the run_id of the Redis process that was last seen
-- + lineage         hash: see lineage.lua
--   room:NAME       hash: epoch, number, run, kept_until; once renumbered, old_epoch and old_number
-- +                 and also era, past ("EPOCH:NUMBER " for each former epoch), ended_until
--   log:NAME        list of stored messages, oldest first, each "EXPIRES KIND" followed by its data
--   size            bytes that the messages of all logs count for
--   published       sorted set of the rooms that have a log, by when they were last published to
--   due             sorted set of all rooms, by when to see whether anything has expired
-- + keys            hash: the digest of a publisher's key -> "EPOCH NUMBER"
-- + keys_due        sorted set of those digests, by when each is forgotten
-- + policies        sorted set of what servers ask to be kept (see retention.py), by when each lapses
--   members:NAME    hash: member -> how many workers have it, which is 0 during its grace
-- + metas:NAME      hash: member -> a list of (worker, meta), latest last
--   leaving         sorted set of (room, member), by the end of their grace
-- + removed         sorted set of (room, member), by when they were removed
--   workers         sorted set of workers, by when each is taken for dead
-- + strays          sorted set of the workers that have not been seen since a failover
--   entered:WORKER  hash: (room, member) -> grace
--   leases          hash: name -> worker
-- Pushes go to the channels CHANNELS .. "room:NAME" and CHANNELS .. "worker:WORKER".
--
-- Servers of release 0.1 may share all this. They know nothing of what is marked +, so it may be missing.

local PREFIX = 'framework:1:'
local SWEEP_LIMIT = 500
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local operations = {}

local function key(kind, name) return PREFIX .. kind .. (name and ':' .. name or '') end
local function whole(number) return string.format('%.0f', number) end
local function due(set) return call('ZRANGEBYSCORE', key(set), 0, now, 'LIMIT', 0, SWEEP_LIMIT) end

-- A push is four bytes of length, a header of that much MessagePack, and a trailer.
local function push(channel, header, trailer)
  return call('PUBLISH', CHANNELS .. channel, struct.pack('>I4', #header) .. header .. (trailer or ''))
end

-- Release 0.1 fails on a header that it does not know, but ignores one in which nobody leaves. So the
-- pushes that are newer than it travel as the trailer of that.
local function push_as_trailer(room, fields)
  push('room:' .. room, cmsgpack.pack({'Presence', room, '', false}), cmsgpack.pack(fields))
end
