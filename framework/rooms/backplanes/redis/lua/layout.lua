-- Every change to the rooms in Redis is made by one script. script.py joins the files of this folder into
-- that script, and supplies the constants in capitals. Redis runs one script at a time, which is what gives
-- messages their order. Times are in milliseconds, by Redis's own clock.
--
-- This is version 2 of the layout; upgrade.lua converts version 1. All keys start with "framework:1:".
--
-- The whole database
--   layout            the version of the layout
--   lineage           a string that keeps servers of layout 1 out; see upgrade.lua
--   continuity        hash: whether Redis may have lost writes; see failover.lua
--   policies          sorted set: what each server asks to be kept (see retention.py), by when that lapses
-- Rooms and messages
--   rooms             hash: name -> the values that `unpack_room` in messages.lua reads
--   log:NAME          list: stored messages, oldest first. Each is "EXPIRY ", and then its kind, data and
--                     `exclude` as a MessagePack array.
--   due               sorted set: all rooms, by when to check whether anything of theirs has expired
--   pattern_sizes     sorted set: patterns of room names, by the bytes of history that their rooms hold
--   sizes:PATTERN     sorted set: that pattern's rooms, by roughly their bytes of history
--   dropped_at        the latest `dropped_at` of the rooms that have been forgotten
-- Keys, and the other stores
--   keys              hash: the digest of a publish's key -> "TIME EPOCH NUMBER"
--   key_queue:BUCKET  list: the digests of the keys of the bucket's rooms, oldest first
--   key_counts        sorted set: buckets, by roughly the length of their queue
--   key_queues_due    sorted set: buckets, by when their oldest key expires
--   key_evicted_at    sorted set: buckets, by when their newest evicted key had been stored
--   operations        sorted set: the `once` digests of the outbox's latest operations, by time
--   values:NAME       hash: what `remember` has stored with a room
--   values_used:NAME  sorted set: the keys of that hash, by when each was last used
--   value_sizes       sorted set: rooms, by the bytes of their values
--   values_size       the bytes of all rooms' values
--   rates             hash: counter -> its window of calls
--   rates_due         sorted set: counters, by when their window is empty
-- Presence and workers
--   members:NAME      hash: member -> how many workers have it, which is 0 during its grace
--   metas:NAME        hash: member -> a list of (worker, meta), latest last
--   leaving           sorted set: (room, member), by the end of their grace
--   removals          list: (room, member) for the latest removals. `continuity` has the last one's number.
--   workers           sorted set: workers, by when each is presumed dead
--   unseen_workers    sorted set: the workers that have not been seen since a failover
--   entered:WORKER    hash: (room, member) -> grace
--   leases            hash: name -> worker
--
-- A push is MessagePack. It goes to one of the channels "room:NAME", "worker:WORKER" and "all".

local SWEEP_LIMIT = 500  -- the most things of one kind that one run clears away, so that none stalls Redis
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local now_text = string.format('%d', now)
local operations = {}  -- what workers can ask for

local function key(kind, name) return 'framework:1:' .. kind .. (name and ':' .. name or '') end

-- Lua would write a large number with an exponent.
local function whole(number) return string.format('%d', number) end

-- The members of a sorted set whose time has come.
local function due(set) return call('ZRANGEBYSCORE', key(set), 0, now_text, 'LIMIT', 0, SWEEP_LIMIT) end

local function push(channel, packed) return call('PUBLISH', CHANNELS .. channel, packed) end

-- Set how much an owner holds, in a sorted set of such amounts.
local function rank(set, owner, amount)
  if amount > 0 then call('ZADD', set, whole(amount), owner) else call('ZREM', set, owner) end
end

-- Change that amount.
local function charge(set, owner, change)
  if tonumber(call('ZINCRBY', set, whole(change), owner)) <= 0 then call('ZREM', set, owner) end
end

-- How many of its `length` entries the largest owner loses at a time.
local function eviction_count(length) return math.min(1 + math.floor(length / EVICTION_STEP), SWEEP_LIMIT) end

-- The owner that holds the most, and how much that is.
local function largest(set) return unpack(call('ZRANGE', set, '-1', '-1', 'WITHSCORES')) end
