-- Rooms, their messages and their history. hub/history.py explains how history is shared among rooms.

local PAST_SIZE = 1000  -- bytes, which is enough for some forty former epochs
local SHARED_DIGITS = 6  -- each epoch of a room starts with this many digits of the one before
local FRAMING = 20  -- bytes in a stored message besides its data, if that is short
local READ_COUNT = 16  -- messages are read this many at a time, since a few may fill a page

-- Reads a room into a table. `save` writes back what publishing and dropping messages change there.
local function load(name)
  local fields = call('HMGET', key('room', name),
    'epoch', 'number', 'run', 'era', 'past', 'pattern', 'ttl', 'kept_until', 'ended_until', 'refreshes', 'dropped_at',
    'resumable')
  return {
    name = name,
    epoch = fields[1],  -- false if the room does not exist
    number = tonumber(fields[2] or 0),  -- of its last message
    run = fields[3],  -- the Redis process and the era in which its epoch began
    era = fields[4] or '',
    past = fields[5] or '',  -- "EPOCH:NUMBER " for each former epoch, latest first
    pattern = fields[6] or '',  -- whose share of the history its messages count against
    ttl = tonumber(fields[7] or 0),
    kept_until = tonumber(fields[8] or 0),  -- until then it is not forgotten, even if it is empty
    ended_until = tonumber(fields[9] or 0),
    refreshes = tonumber(fields[10] or 0),
    dropped_at = tonumber(fields[11] or 0),  -- when the newest message that is gone had been published
    resumable = fields[12],  -- set while it has subscribers that would come back with a cursor
    length = call('LLEN', key('log', name)),
    growth = 0,  -- the bytes that its history has gained since it was loaded
  }
end

local function charge_history(room, change)
  charge(key('sizes', room.pattern), room.name, change)
  charge(key('pattern_sizes'), room.pattern, change)
end

local function save(room)
  call('HSET', key('room', room.name), 'number', whole(room.number), 'pattern', room.pattern,
    'ttl', whole(room.ttl), 'dropped_at', whole(room.dropped_at))
  if room.growth ~= 0 then charge_history(room, room.growth) end
  room.growth = 0
end

-- Loads a room, and gives it a new epoch if it is new or its epoch is from an earlier era.
local function open(name)
  local room, run, era = load(name), run_and_era()
  if room.run ~= run or room.era ~= era then
    if room.epoch then
      room.past = (room.epoch .. ':' .. whole(room.number) .. ' ' .. room.past):sub(1, PAST_SIZE)
      clear_values(name)
    else  -- it may be one that was forgotten along with its messages
      room.dropped_at = tonumber(call('GET', key('dropped_at')) or 0)
    end
    local fresh = redis.sha1hex(run .. clock[1] .. clock[2] .. name):sub(1, 12)
    room.epoch = (room.epoch or ''):sub(1, SHARED_DIGITS) .. fresh
    room.number, room.refreshes = math.max(room.number, room.length), 0
    call('HSET', key('room', name), 'epoch', room.epoch, 'number', whole(room.number),
      'run', run, 'era', era, 'past', room.past, 'refreshes', 0, 'dropped_at', whole(room.dropped_at))
    call('ZADD', key('due'), 'LT', now + EMPTY_ROOM_LIFE, name)
  end
  return room
end

local function expiry_of(stored) return tonumber(stored:match('%d+')) end

local function expiry_at(room, index) return expiry_of(call('LINDEX', key('log', room.name), index)) end

-- What a stored message counts for. The overhead includes the bytes that are stored besides its data.
local function size_of(stored) return #stored - FRAMING + MESSAGE_OVERHEAD end

local function drop_oldest(room, count)
  local dropped = call('LPOP', key('log', room.name), whole(count))
  for index = 1, count do room.growth = room.growth - size_of(dropped[index]) end
  room.dropped_at = math.min(expiry_of(dropped[count]) - room.ttl, now)  -- its `ttl` may have been lowered
  room.length = room.length - count
  if room.length == 0 then room.growth = room.growth - #room.name - ROOM_OVERHEAD end
end

local function has_subscribers(name) return call('PUBSUB', 'NUMSUB', CHANNELS .. 'room:' .. name)[2] > 0 end

local function keep_for_a_while(room)
  room.kept_until = now + EMPTY_ROOM_LIFE
  call('HSET', key('room', room.name), 'kept_until', whole(room.kept_until))
end

-- Drops the messages that have expired, and the room itself if nothing is left of it.
local function tidy(room)
  while room.length > 0 and expiry_at(room, 0) <= now do drop_oldest(room, 1) end
  if room.growth ~= 0 then save(room) end
  local next_due = room.length > 0 and expiry_at(room, 0) or math.max(room.kept_until, room.ended_until)
  if next_due > now then
    call('ZADD', key('due'), next_due, room.name)
  elseif has_subscribers(room.name) or call('EXISTS', key('members', room.name)) == 1 then
    call('ZADD', key('due'), now + EMPTY_ROOM_LIFE, room.name)
  elseif room.resumable then  -- its last worker was killed, or has yet to say that it has unsubscribed
    call('HDEL', key('room', room.name), 'resumable')
    keep_for_a_while(room)
    call('ZADD', key('due'), room.kept_until, room.name)
  else
    if room.dropped_at > tonumber(call('GET', key('dropped_at')) or 0) then
      call('SET', key('dropped_at'), whole(room.dropped_at))
    end
    call('DEL', key('room', room.name))
    call('ZREM', key('due'), room.name)
    clear_values(room.name)
  end
end

local function shrink_history(max_size)
  for _ = 1, SWEEP_LIMIT * 20 do  -- any more is left to the next publish
    local sizes, total = call('ZRANGE', key('pattern_sizes'), '0', '-1', 'WITHSCORES'), 0
    for index = 2, #sizes, 2 do total = total + sizes[index] end
    if total <= max_size then return end
    local pattern = sizes[#sizes - 1]
    local name, size = largest(key('sizes', pattern))
    local room = name and load(name)
    if not room then  -- this case and the next arise only if someone has deleted keys by hand
      call('ZREM', key('pattern_sizes'), pattern)
    elseif room.length == 0 or room.pattern ~= pattern then
      charge_history({name = name, pattern = pattern}, -size)
    else
      drop_oldest(room, eviction_count(room.length))
      save(room)
      if room.length == 0 then tidy(room) end
    end
  end
end

-- Pushes a room's latest messages, each already packed. \149 and \221 are MessagePack's heads of arrays.
local function push_entries(room, messages)
  local head = '\149' .. cmsgpack.pack('Entries', room.name, room.epoch, room.number - #messages)
  return push('room:' .. room.name, head .. '\221' .. struct.pack('>I4', #messages) .. table.concat(messages))
end

-- Packs a message that excludes nobody. Lua's MessagePack has no type for bytes, so \198 heads those.
local function pack_message(kind, data)
  return '\147' .. cmsgpack.pack(kind) .. '\198' .. struct.pack('>I4', #data) .. data .. cmsgpack.pack('')
end

-- Publishes one message to a room that keeps no history.
local function publish_unstored(name, kind, data)
  local room = open(name)
  room.number = room.number + 1
  save(room)
  push_entries(room, {pack_message(kind, data)})
end

-- Stores and pushes the messages that a batch has numbered for one room. `batch` has them, and their options.
local function deliver(room, batch, informed)
  local history, ttl, messages, was_empty = tonumber(batch.history), tonumber(batch.ttl), batch.messages, room.length == 0
  if not informed and not was_empty then
    history, ttl = math.max(history, room.length + #messages), math.max(ttl, expiry_at(room, -1) - now)
  end
  if history > 0 then
    if was_empty then room.pattern, room.growth = batch.pattern, #room.name + ROOM_OVERHEAD end
    local expiry, stored = whole(now + ttl) .. ' ', {}
    for index = 1, #messages do
      stored[index] = expiry .. messages[index]
      room.growth = room.growth + size_of(stored[index])
    end
    room.length, room.ttl = call('RPUSH', key('log', room.name), unpack(stored)), ttl
  end
  if room.length > history then drop_oldest(room, room.length - history) end
  save(room)
  if batch.digests[1] then queue_keys(bucket_of(room.name), batch.digests, now) end
  local listeners = push_entries(room, messages)
  -- It now has a first message to expire, or else it may be of no more use.
  if (history > 0 and was_empty) or (history == 0 and listeners == 0) then tidy(room) end
end

-- Publishes a batch, with eight arguments for each message. Commands cost far more than Lua does, so keys are
-- read and written once for the whole batch, and each room once.
--
-- `informed` is '0' if no server has said what is to be kept. Then the publisher cannot know the limits, so no
-- history is dropped for the sake of its messages.
--
-- For each message this returns "TIME EPOCH NUMBER", or else 'ended' or 'unknown'.
function operations.publish(max_size, max_keys, informed, ...)
  local arguments, digests, results, rooms, batches = {...}, {}, {}, {}, {}
  for first = 1, #arguments, 8 do digests[#digests + 1] = arguments[first + 4] end
  local found, added, new_keys = call('HMGET', KEYS_HASH, unpack(digests)), {}, {}
  for index = 1, #digests do
    local name, history, ttl, pattern, digest, once, retry_age, message = unpack(arguments, index * 8 - 7, index * 8)
    local batch, first = batches[name], added[digest] or found[index]
    if not batch then
      batch = {room = open(name), history = history, ttl = ttl, pattern = pattern, messages = {}, digests = {}}
      batches[name], rooms[#rooms + 1] = batch, batch.room
    end
    local room = batch.room
    if once ~= '' and is_repeat(once) then
      results[index] = '0  0'
    elseif first and time_of(first) + KEY_LIFE > now then
      results[index] = first
    elseif digest ~= '' and retry_age ~= '' and may_have_forgotten_key(bucket_of(name), tonumber(retry_age)) then
      results[index] = 'unknown'
    elseif room.ended_until > now then
      results[index] = 'ended'
    else
      room.number = room.number + 1
      local result = string.format('%s %s %d', now_text, room.epoch, room.number)
      results[index], batch.messages[#batch.messages + 1] = result, message
      if digest ~= '' then
        added[digest], batch.digests[#batch.digests + 1] = result, digest
        new_keys[#new_keys + 1], new_keys[#new_keys + 2] = digest, result
      end
    end
  end
  for _, room in ipairs(rooms) do
    if batches[room.name].messages[1] then deliver(room, batches[room.name], informed == '1') end
  end
  if informed == '1' then shrink_history(tonumber(max_size)) end
  if new_keys[1] then
    call('HSET', KEYS_HASH, unpack(new_keys))
    shrink_keys(tonumber(max_keys))
  end
  return results
end

-- For a reader whose cursor is from another epoch: how many of the room's messages it may already have had.
local function in_common(room, after_epoch, after)
  local latest = 0
  for old_epoch, old_number in room.past:gmatch('(%x+):(%d+) ') do
    if old_epoch == after_epoch then return math.min(after, old_number) end
    if tonumber(old_number) <= after then latest = math.max(latest, old_number) end
  end
  -- The epoch is unknown here. If it is this room's, a former master began it after losing its replica, so it
  -- branched off where one of our epochs ended.
  return after_epoch:sub(1, SHARED_DIGITS) == room.epoch:sub(1, SHARED_DIGITS) and latest or 0
end

-- Returns the epoch and number that the page starts after, and then its messages.
function operations.history(name, after_epoch, after, count)
  tidy(load(name))
  local room = open(name)
  local oldest = room.number - room.length
  local start = oldest
  after = tonumber(after)
  if after_epoch ~= room.epoch then  -- the reader gets a gap, but no message twice
    start = math.max(oldest, in_common(room, after_epoch, after))
  elseif after <= room.number then
    start = math.max(oldest, after)
  end
  local page, size, last = {room.epoch, start}, 0, math.min(start + count, room.number) - oldest - 1
  for index = start - oldest, last, READ_COUNT do
    for _, stored in ipairs(call('LRANGE', key('log', name), index, math.min(index + READ_COUNT - 1, last))) do
      page[#page + 1] = stored:sub(stored:find(' ', 1, true) + 1)
      size = size + #stored
      if size >= PAGE_SIZE then return page end
    end
  end
  return page
end

function operations.cursor_at(name, moment)
  local room, count = open(name), 0
  while count < room.length and expiry_at(room, -1 - count) >= moment + room.ttl do count = count + 1 end
  if count == room.length and room.dropped_at >= tonumber(moment) then return {'', 0} end
  return {room.epoch, room.number - count}
end

function operations.refresh(name, once)
  if is_repeat(once) or call('EXISTS', key('room', name)) == 0 then return end
  open(name)
  push('room:' .. name, cmsgpack.pack({'Refresh', name, call('HINCRBY', key('room', name), 'refreshes', 1)}))
end

function operations.finish(name, ttl, once)
  if is_repeat(once) then return end
  local room = open(name)
  if room.ended_until <= now then
    room.ended_until = now + ttl
    call('HSET', key('room', name), 'ended_until', whole(room.ended_until))
    push('room:' .. name, cmsgpack.pack({'Ended', name}))
    tidy(room)
  end
end

function operations.remember(name, field, value, replace, max_size)
  open(name)
  local stored = take_value(name, field)
  if stored and replace == '0' then value = stored end
  if value ~= '' then store_value(name, field, value, tonumber(max_size)) end
  return value
end

function operations.unsubscribed(name, resumable)
  local room = load(name)
  if resumable == '1' and room.epoch then keep_for_a_while(room) end
  if not has_subscribers(name) then
    room.resumable = false
    call('HDEL', key('room', name), 'resumable')
  end
  tidy(room)
end
