-- Every change to the rooms in Redis. A script runs alone, so this is also what orders messages.
-- ARGV is an operation's name and then its arguments.
--
-- Keys, after the prefix, whose number is the version of this layout:
--   run             the run_id of the Redis process that was last seen
--   room:NAME       hash: epoch, number, run, kept_until; after a restart, old_epoch and old_number
--   log:NAME        list of stored messages, oldest first, each "EXPIRES KIND" followed by its data
--   members:NAME    hash: member -> how many workers have it, which is 0 during its grace
--   size            bytes that all logs count for
--   published       sorted set of the rooms that have a log, by when they were last published to
--   due             sorted set of all rooms, by when to see whether anything has expired
--   leaving         sorted set of (room, member), by the end of their grace
--   workers         sorted set of workers, by when each is taken for dead
--   entered:WORKER  hash: (room, member) -> grace
--   leases          hash: name -> worker
-- Pushes go to the channels CHANNELS .. "room:NAME" and CHANNELS .. "worker:WORKER".
-- The constants in capitals are put in front of this file by session.py.

local PREFIX = 'framework:1:'
local SWEEP_LIMIT = 500
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function key(kind, name) return PREFIX .. kind .. (name and ':' .. name or '') end
local function whole(number) return string.format('%.0f', number) end
local function subscribed(room) return call('PUBSUB', 'NUMSUB', CHANNELS .. 'room:' .. room)[2] > 0 end
local function due(set) return call('ZRANGEBYSCORE', key(set), 0, now, 'LIMIT', 0, SWEEP_LIMIT) end

local function push(channel, fields, data)
  local header = cmsgpack.pack(fields)
  return call('PUBLISH', CHANNELS .. channel, struct.pack('>I4', #header) .. header .. (data or ''))
end

-- Rooms and history

local function new_epoch(room, run) return redis.sha1hex(run .. clock[1] .. clock[2] .. room):sub(1, 12) end

-- A Redis that has restarted may have lost its last writes, so the same numbers could be given out again.
local function open(room)
  local run, state = call('GET', key('run')) or '', key('room', room)
  local epoch, number, seen = unpack(call('HMGET', state, 'epoch', 'number', 'run'))
  if seen ~= run then
    if epoch then call('HSET', state, 'old_epoch', epoch, 'old_number', number) end
    epoch, number = new_epoch(room, run), number or 0
    call('HSET', state, 'epoch', epoch, 'number', number, 'run', run)
    call('ZADD', key('due'), now + EMPTY_ROOM_LIFE, room)
  end
  return epoch, tonumber(number)
end

local function parse(stored)
  local space = stored:find(' ', 1, true)
  return tonumber(stored:sub(1, space - 1)), stored:sub(space + 1, space + 1), space + 2
end

local function drop_oldest(room)
  local stored = call('LPOP', key('log', room))
  if stored then
    local _, _, start = parse(stored)
    call('DECRBY', key('size'), #stored - start + 1 + #room + ENTRY_OVERHEAD)
  end
  if call('EXISTS', key('log', room)) == 0 then call('ZREM', key('published'), room) end
end

-- Drop what has expired, and the room itself if nothing is left of it.
local function tidy(room)
  local oldest = call('LINDEX', key('log', room), 0)
  while oldest and parse(oldest) <= now do
    drop_oldest(room)
    oldest = call('LINDEX', key('log', room), 0)
  end
  local next_due = oldest and parse(oldest) or tonumber(call('HGET', key('room', room), 'kept_until') or 0)
  if next_due > now or subscribed(room) then
    call('ZADD', key('due'), next_due > now and next_due or now + EMPTY_ROOM_LIFE, room)
  else
    call('DEL', key('room', room))
    call('ZREM', key('due'), room)
  end
end

local operations = {}

function operations.publish(room, history, ttl, max_size, kind, data)
  local epoch = open(room)
  local number = call('HINCRBY', key('room', room), 'number', 1)
  local size = #data + #room + ENTRY_OVERHEAD
  local keep = size <= tonumber(max_size) and tonumber(history) or 0
  local length = call('LLEN', key('log', room))
  if keep > 0 then
    length = call('RPUSH', key('log', room), whole(now + ttl) .. ' ' .. kind .. data)
    call('INCRBY', key('size'), size)
    call('ZADD', key('published'), clock[1] * 1000000 + clock[2], room)
  end
  for _ = keep + 1, length do drop_oldest(room) end
  while keep > 0 and tonumber(call('GET', key('size'))) > tonumber(max_size) do
    local victim = call('ZRANGE', key('published'), 0, 0)[1]
    if victim then
      drop_oldest(victim)
      tidy(victim)
    else
      call('SET', key('size'), 0)  -- logs were deleted behind our back
    end
  end
  local readers = push('room:' .. room, {'Entry', room, {epoch, number}, kind}, data)
  if length == 1 or (keep == 0 and readers == 0) then tidy(room) end
  return {epoch, number}
end

function operations.history(room, after_epoch, after)
  tidy(room)
  local epoch, last = open(room)
  local oldest = last - call('LLEN', key('log', room))
  local old_epoch, old_number = unpack(call('HMGET', key('room', room), 'old_epoch', 'old_number'))
  local start = oldest
  if after_epoch == epoch and tonumber(after) <= last then
    start = math.max(oldest, tonumber(after))
  elseif after_epoch == old_epoch then  -- still a gap, but with no repeats after it
    start = math.max(oldest, math.min(tonumber(after), tonumber(old_number)))
  end
  local page, size = {epoch, start}, 0
  for index = start - oldest, math.min(start + PAGE_COUNT, last) - oldest - 1 do
    local stored = call('LINDEX', key('log', room), index)
    local _, kind, from = parse(stored)
    page[#page + 1] = {kind, stored:sub(from)}
    size = size + #stored
    if size >= PAGE_SIZE then break end
  end
  return page
end

-- The snapshot is pushed and not returned, so that it has its place among the room's other pushes.
function operations.snapshot(worker, room, token)
  local epoch, number = open(room)
  local members = call('HKEYS', key('members', room))
  push('worker:' .. worker, {'Snapshot', room, tonumber(token), {epoch, number}, members})
end

function operations.unsubscribed(room, has_history)
  if has_history == '1' and call('EXISTS', key('room', room)) == 1 then
    call('HSET', key('room', room), 'kept_until', whole(now + EMPTY_ROOM_LIFE))
  end
  tidy(room)
end

-- Presence

local function drop_member(pair)
  local room, member = cmsgpack.unpack(pair)
  call('ZREM', key('leaving'), pair)
  call('HDEL', key('members', room), member)
  push('room:' .. room, {'Presence', room, member, false})
end

function operations.enter(worker, room, member, grace)
  local pair = cmsgpack.pack(room, member)
  if call('HSET', key('entered', worker), pair, grace) == 1 then
    if call('HEXISTS', key('members', room), member) == 0 then
      push('room:' .. room, {'Presence', room, member, true})
    end
    call('HINCRBY', key('members', room), member, 1)
    call('ZREM', key('leaving'), pair)
  end
end

function operations.exit(worker, room, member)
  local pair = cmsgpack.pack(room, member)
  local grace = tonumber(call('HGET', key('entered', worker), pair))
  if grace then
    call('HDEL', key('entered', worker), pair)
    if call('HINCRBY', key('members', room), member, -1) <= 0 then
      if grace > 0 then call('ZADD', key('leaving'), now + grace, pair) else drop_member(pair) end
    end
  end
end

function operations.members(room) return call('HKEYS', key('members', room)) end

-- Workers and leases

function operations.hello(worker, run)
  call('SET', key('run'), run)
  call('ZADD', key('workers'), now + WORKER_LIFE, worker)
end

function operations.goodbye(worker)
  for _, pair in ipairs(call('HKEYS', key('entered', worker))) do
    operations.exit(worker, cmsgpack.unpack(pair))
  end
  call('ZREM', key('workers'), worker)
end

-- Returns 0 to a worker that was taken for dead. Every worker does a share of the clearing up.
function operations.heartbeat(worker)
  if not call('ZSCORE', key('workers'), worker) then return 0 end
  call('ZADD', key('workers'), now + WORKER_LIFE, worker)
  call('PUBLISH', CHANNELS .. 'worker:' .. worker, '')
  for _, dead in ipairs(due('workers')) do operations.goodbye(dead) end
  for _, pair in ipairs(due('leaving')) do drop_member(pair) end
  for _, room in ipairs(due('due')) do tidy(room) end
  return 1
end

function operations.acquire(worker, name)
  local holder = call('HGET', key('leases'), name)
  if holder and holder ~= worker and call('ZSCORE', key('workers'), holder) then return 0 end
  call('HSET', key('leases'), name, worker)
  return 1
end

function operations.release(worker, name)
  if call('HGET', key('leases'), name) == worker then call('HDEL', key('leases'), name) end
end

return operations[ARGV[1]](unpack(ARGV, 2))
