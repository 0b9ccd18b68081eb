-- Rooms, their messages and their history.

local PAST_SIZE = 1000  -- bytes, for some forty former epochs
local FAMILY = 6  -- each epoch of a room starts with this many digits of the one before
local READ_COUNT = 16  -- messages are read so many at a time, as a few may fill a page

local function subscribed(room) return call('PUBSUB', 'NUMSUB', CHANNELS .. 'room:' .. room)[2] > 0 end

local function past_epochs(room)
  local epoch, number, past = unpack(call('HMGET', key('room', room), 'old_epoch', 'old_number', 'past'))
  return (epoch and epoch .. ':' .. number .. ' ' or '') .. (past or '')
end

-- Returns where a room stands, and whether it has ended.
local function open(room)
  local _, era, run = check_lineage()
  local state = key('room', room)
  local epoch, number, its_run, its_era, ended_until =
    unpack(call('HMGET', state, 'epoch', 'number', 'run', 'era', 'ended_until'))
  if its_run ~= run or (its_era or '') ~= era then
    if epoch then
      local past = past_epochs(room):sub(1, PAST_SIZE)
      call('HSET', state, 'old_epoch', epoch, 'old_number', number, 'past', past)
    end
    epoch = (epoch or ''):sub(1, FAMILY) .. redis.sha1hex(run .. clock[1] .. clock[2] .. room):sub(1, 12)
    number = number or call('LLEN', key('log', room))
    call('HSET', state, 'epoch', epoch, 'number', number, 'run', run, 'era', era)
    call('ZADD', key('due'), 'LT', now + EMPTY_ROOM_LIFE, room)
  end
  return epoch, tonumber(number), tonumber(ended_until or 0) > now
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
  local kept_until, ended_until = unpack(call('HMGET', key('room', room), 'kept_until', 'ended_until'))
  local next_due = oldest and parse(oldest) or math.max(kept_until or 0, ended_until or 0)
  if next_due > now or subscribed(room) then
    call('ZADD', key('due'), next_due > now and next_due or now + EMPTY_ROOM_LIFE, room)
  else
    call('DEL', key('room', room))
    call('ZREM', key('due'), room)
    if call('EXISTS', key('members', room)) == 0 then call('DEL', key('metas', room)) end
  end
end

local function forget_key(digest)
  call('HDEL', key('keys'), digest)
  call('ZREM', key('keys_due'), digest)
end

local function remember_key(digest, epoch, number, max_keys)
  call('HSET', key('keys'), digest, epoch .. ' ' .. whole(number))
  call('ZADD', key('keys_due'), now + KEY_LIFE, digest)
  if call('ZCARD', key('keys_due')) > max_keys then forget_key(call('ZRANGE', key('keys_due'), 0, 0)[1]) end
end

local function history_size()
  return tonumber(call('GET', key('size')) or 0) + call('ZCARD', key('published')) * ROOM_OVERHEAD
end

local function shrink(max_size)
  max_size = math.max(max_size - call('ZCARD', key('keys_due')) * KEY_COST, max_size / 4)
  for _ = 1, SWEEP_LIMIT * 20 do  -- the rest is left to the next publish, so that none stalls Redis
    if history_size() <= max_size then return end
    local victim = call('ZRANGE', key('published'), 0, 0)[1]
    if victim then
      drop_oldest(victim)
      tidy(victim)
    else
      call('SET', key('size'), 0)  -- logs were deleted behind our back
    end
  end
end

-- For a publisher that cannot know what the servers keep: limits under which nothing is dropped for its sake.
local function widen(room, size, history, ttl, max_size)
  local newest = call('LINDEX', key('log', room), -1)
  if newest then
    history, ttl = math.max(history, call('LLEN', key('log', room)) + 1), math.max(ttl, parse(newest) - now)
  end
  return history, ttl, math.max(max_size, history_size() + size + ROOM_OVERHEAD)
end

-- Returns the cursor, or nothing if the room has ended.
function operations.publish(room, history, ttl, max_size, max_keys, informed, digest, exclude, kind, data)
  if digest ~= '' and tonumber(call('ZSCORE', key('keys_due'), digest) or 0) > now then
    local first_epoch, first = (call('HGET', key('keys'), digest) or ''):match('(%x+) (%d+)')
    if first then return {first_epoch, tonumber(first)} end
  end
  local epoch, _, ended = open(room)
  if ended then return {} end

  local size = #data + #room + ENTRY_OVERHEAD
  history, ttl, max_size = tonumber(history), tonumber(ttl), tonumber(max_size)
  if informed == '0' then history, ttl, max_size = widen(room, size, history, ttl, max_size) end
  local number = call('HINCRBY', key('room', room), 'number', 1)
  if digest ~= '' then remember_key(digest, epoch, number, tonumber(max_keys)) end
  local keep = size + ROOM_OVERHEAD <= max_size and history or 0
  local length = call('LLEN', key('log', room))
  if keep > 0 then
    length = call('RPUSH', key('log', room), whole(now + ttl) .. ' ' .. kind .. data)
    call('INCRBY', key('size'), size)
    call('ZADD', key('published'), clock[1] * 1000000 + clock[2], room)
  end
  for _ = keep + 1, length do drop_oldest(room) end
  if keep > 0 and (informed == '1' or history_size() > max_size) then shrink(max_size) end

  -- An array of six, of which the fifth is empty bytes. Lua's own MessagePack has no way to say bytes.
  local header = '\150' .. cmsgpack.pack('Entry', room, {epoch, number}, kind) .. '\196\0' .. cmsgpack.pack(exclude)
  local readers = push('room:' .. room, header, data)
  if length == 1 or (keep == 0 and readers == 0) then tidy(room) end
  return {epoch, number}
end

-- How many messages a cursor from another epoch may have in common with the room as it is now.
local function in_common(room, epoch, after_epoch, after)
  local latest = 0
  for old_epoch, old_number in past_epochs(room):gmatch('(%x+):(%d+) ') do
    if old_epoch == after_epoch then return math.min(after, old_number) end
    if tonumber(old_number) <= after then latest = math.max(latest, old_number) end
  end
  -- An epoch that a former master began after it lost its replica branched off where one of ours ended.
  return after_epoch:sub(1, FAMILY) == epoch:sub(1, FAMILY) and latest or 0
end

function operations.history(room, after_epoch, after, count)
  tidy(room)
  local epoch, last = open(room)
  local oldest = last - call('LLEN', key('log', room))
  local start = oldest
  if after_epoch == epoch and tonumber(after) <= last then
    start = math.max(oldest, tonumber(after))
  elseif after_epoch ~= epoch then  -- it is still a gap, but with no repeats after it
    start = math.max(oldest, in_common(room, epoch, after_epoch, tonumber(after)))
  end
  local page, size, final = {epoch, start}, 0, math.min(start + count, last) - oldest - 1
  for index = start - oldest, final, READ_COUNT do
    for _, stored in ipairs(call('LRANGE', key('log', room), index, math.min(index + READ_COUNT - 1, final))) do
      local _, kind, from = parse(stored)
      page[#page + 1] = {kind, stored:sub(from)}
      size = size + #stored
      if size >= PAGE_SIZE then return page end
    end
  end
  return page
end

function operations.finish(room, ttl)
  local _, _, ended = open(room)
  if not ended then
    call('HSET', key('room', room), 'ended_until', whole(now + ttl), 'kept_until', whole(now + ttl))
    push_as_trailer(room, {'Ended', room})
    tidy(room)
  end
end

function operations.unsubscribed(room, has_history)
  if has_history == '1' and call('EXISTS', key('room', room)) == 1 then
    call('HSET', key('room', room), 'kept_until', whole(now + EMPTY_ROOM_LIFE))
  end
  tidy(room)
end
