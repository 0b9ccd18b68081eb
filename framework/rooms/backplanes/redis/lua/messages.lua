-- Rooms, their messages and their history. hub/history.py explains how history is shared among rooms.

local PAST_SIZE = 1000  -- bytes, which is enough for some forty former epochs
local SHARED_DIGITS = 6  -- each epoch of a room starts with this many digits of the one before
local FRAMING = 20  -- bytes in a stored message besides its data, if that is short

local ROOMS = key('rooms')

-- A room is stored as these values, packed one after another. `pack_room` must have them in the same order.
local function unpack_room(name, packed)
  local epoch, number, era, past, pattern, ttl, length, size, ranked_size, dropped_at, kept_until, ended_until,
    refreshes, resumable, bucket = cmsgpack.unpack(packed or '')
  return {
    name = name,
    epoch = epoch,  -- nil if the room does not exist
    number = number or 0,  -- of its last message
    era = era,  -- in which its epoch began
    past = past or '',  -- "EPOCH:NUMBER " for each former epoch, latest first
    pattern = pattern or '',  -- whose share of the history its messages count against
    ttl = ttl or 0,
    length = length or 0,  -- of its log
    size = size or 0,  -- the bytes that its log counts for
    charged_size = size or 0,  -- the same, as `pattern_sizes` has it
    ranked_size = ranked_size or 0,  -- the same, as `sizes` has it
    dropped_at = dropped_at or 0,  -- when the newest message that is gone had been published
    kept_until = kept_until or 0,  -- until then it is not forgotten, even if it is empty
    ended_until = ended_until or 0,
    refreshes = refreshes or 0,
    resumable = resumable or false,  -- whether it has subscribers that would come back with a cursor
    bucket = bucket or redis.sha1hex(name):sub(1, 3),  -- one of 4,096; bounds.py says what they are for
  }
end

local function pack_room(room)
  return cmsgpack.pack(
    room.epoch, room.number, room.era, room.past, room.pattern, room.ttl, room.length, room.size, room.ranked_size,
    room.dropped_at, room.kept_until, room.ended_until, room.refreshes, room.resumable, room.bucket)
end

local function load(name) return unpack_room(name, call('HGET', ROOMS, name)) end

-- Stores one or more rooms. Ranking a room is costly, so that waits until its size has changed by a sixteenth.
local function save(...)
  local fields, growth = {}, {}
  for index, room in ipairs({...}) do
    if math.abs(room.size - room.ranked_size) > room.ranked_size / 16 then
      room.ranked_size = room.size
      rank(key('sizes', room.pattern), room.name, room.size)
    end
    growth[room.pattern], room.charged_size = (growth[room.pattern] or 0) + room.size - room.charged_size, room.size
    fields[index * 2 - 1], fields[index * 2] = room.name, pack_room(room)
  end
  call('HSET', ROOMS, unpack(fields))
  for pattern, change in pairs(growth) do
    if change ~= 0 then charge(key('pattern_sizes'), pattern, change) end
  end
end

-- Gives a room a new epoch if it is new, or if its epoch is from an earlier era.
local function renew_epoch(room)
  if room.era == current_era() then return room end
  if room.epoch then
    room.past = (room.epoch .. ':' .. whole(room.number) .. ' ' .. room.past):sub(1, PAST_SIZE)
    clear_values(room.name)
  else  -- it may be one that was forgotten along with its messages
    room.dropped_at = tonumber(call('GET', key('dropped_at')) or 0)
    call('UNLINK', key('log', room.name))  -- there is one only if someone has deleted the room by hand
  end
  local fresh = redis.sha1hex(current_era() .. clock[1] .. clock[2] .. room.name):sub(1, 12)
  room.epoch, room.era, room.refreshes = (room.epoch or ''):sub(1, SHARED_DIGITS) .. fresh, current_era(), 0
  save(room)
  call('ZADD', key('due'), 'LT', now + EMPTY_ROOM_LIFE, room.name)
  return room
end

local function open(name) return renew_epoch(load(name)) end

-- The message is missing only if someone has deleted the log by hand. It then counts as expired.
local function expiry_of(stored) return tonumber(stored and stored:match('%d+') or 0) end

local function expiry_at(room, index) return expiry_of(call('LINDEX', key('log', room.name), index)) end

-- Adds messages, each of them packed and led by its expiry, to a room's log.
local function store(room, stored)
  if room.length == 0 then room.size = #room.name + ROOM_OVERHEAD end
  for index = 1, #stored do room.size = room.size + #stored[index] - FRAMING + MESSAGE_OVERHEAD end
  room.length = call('RPUSH', key('log', room.name), unpack(stored))
end

local function drop_oldest(room, count)
  local dropped = call('LPOP', key('log', room.name), whole(count)) or {}
  for index = 1, #dropped do room.size = room.size - #dropped[index] + FRAMING - MESSAGE_OVERHEAD end
  room.dropped_at = math.min(expiry_of(dropped[count]) - room.ttl, now)  -- its `ttl` may have been lowered
  room.length = dropped[count] and room.length - count or 0
  if room.length == 0 then room.size = 0 end
end

local function has_subscribers(name) return call('PUBSUB', 'NUMSUB', CHANNELS .. 'room:' .. name)[2] > 0 end

-- Drops the messages that have expired. Then it saves the room, or forgets it if nothing is left of it.
local function clean_up(room)
  if not room.epoch then return call('ZREM', key('due'), room.name) end
  while room.length > 0 and expiry_at(room, 0) <= now do drop_oldest(room, 1) end
  local next_due = room.length > 0 and expiry_at(room, 0) or math.max(room.kept_until, room.ended_until)
  if next_due <= now and (has_subscribers(room.name) or call('EXISTS', key('members', room.name)) == 1) then
    next_due = now + EMPTY_ROOM_LIFE
  elseif next_due <= now and room.resumable then  -- its last worker was killed, or has yet to say that it has left
    next_due, room.kept_until, room.resumable = now + EMPTY_ROOM_LIFE, now + EMPTY_ROOM_LIFE, false
  end
  save(room)
  if next_due > now then return call('ZADD', key('due'), next_due, room.name) end
  if room.dropped_at > tonumber(call('GET', key('dropped_at')) or 0) then
    call('SET', key('dropped_at'), whole(room.dropped_at))
  end
  call('HDEL', ROOMS, room.name)
  call('ZREM', key('due'), room.name)
  clear_values(room.name)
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
      rank(key('pattern_sizes'), pattern, 0)
    elseif room.length == 0 or room.pattern ~= pattern then
      rank(key('sizes', pattern), name, 0)
      charge(key('pattern_sizes'), pattern, -size)
    else
      drop_oldest(room, eviction_count(room.length))
      if room.length == 0 then clean_up(room) else save(room) end
    end
  end
end

-- Pushes a room's latest messages, each already packed. \148 and \221 are MessagePack's heads of arrays.
local function push_messages(room, messages)
  local head = '\148' .. cmsgpack.pack('Messages', room.name, {room.epoch, room.number - #messages})
  return push('room:' .. room.name, head .. '\221' .. struct.pack('>I4', #messages) .. table.concat(messages))
end

-- Packs a message that excludes nobody. Lua's MessagePack has no type for bytes, so \198 heads those.
local function pack_message(kind, data)
  return '\147' .. cmsgpack.pack(kind) .. '\198' .. struct.pack('>I4', #data) .. data .. cmsgpack.pack('')
end

-- Publishes one message to a room that keeps no history, if that room exists.
local function publish_unstored(name, kind, data)
  local room = load(name)
  if not room.epoch then return end
  renew_epoch(room)
  room.number = room.number + 1
  save(room)
  push_messages(room, {pack_message(kind, data)})
end

-- Stores and pushes the messages that a batch has numbered for one room. Returns whether the room needs `clean_up`,
-- because it now has a first message to expire, or because it may be of no more use.
local function deliver(batch, informed)
  local room, messages, history, ttl = batch.room, batch.messages, tonumber(batch.history), tonumber(batch.ttl)
  local was_empty = room.length == 0
  if not informed and not was_empty then
    history, ttl = math.max(history, room.length + #messages), math.max(ttl, expiry_at(room, -1) - now)
  end
  if history > 0 then
    local expiry, stored = string.format('%d ', now + ttl), {}
    for index = 1, #messages do stored[index] = expiry .. messages[index] end
    room.ttl, room.pattern = ttl, was_empty and batch.pattern or room.pattern
    store(room, stored)
  end
  if room.length > history then drop_oldest(room, room.length - history) end
  if batch.digests[1] then queue_keys(room.bucket, batch.digests, now) end
  local listeners = push_messages(room, messages)
  if history > 0 then return was_empty else return listeners == 0 end
end

-- Publishes a batch, with eight arguments for each message. Commands cost far more than Lua does, so all the
-- rooms are read and written together, and so are all the keys.
--
-- `informed` is '0' if no server has said what is to be kept. Then the publisher cannot know the limits, so no
-- history is dropped for the sake of its messages.
--
-- For each message this returns "TIME EPOCH NUMBER", or else 'ended' or 'unknown'.
function operations.publish(max_size, max_keys, informed, ...)
  local arguments, names, digests, batches, rooms = {...}, {}, {}, {}, {}
  for first = 1, #arguments, 8 do
    local name, history, ttl, pattern, digest = unpack(arguments, first, first + 4)
    digests[#digests + 1] = digest
    if not batches[name] then
      names[#names + 1] = name
      batches[name] = {room = false, history = history, ttl = ttl, pattern = pattern, messages = {}, digests = {}}
    end
  end
  for index, packed in ipairs(call('HMGET', ROOMS, unpack(names))) do
    rooms[index] = renew_epoch(unpack_room(names[index], packed))
    batches[names[index]].room = rooms[index]
  end

  local found, added, new_keys, results = call('HMGET', KEYS_HASH, unpack(digests)), {}, {}, {}
  for index, digest in ipairs(digests) do
    local once, retry_age, message = unpack(arguments, index * 8 - 2, index * 8)
    local batch, first = batches[arguments[index * 8 - 7]], added[digest] or found[index]
    local room = batch.room
    if once ~= '' and is_repeat(once) then
      results[index] = '0  0'
    elseif first and time_of(first) + KEY_LIFE > now then
      results[index] = first
    elseif digest ~= '' and retry_age ~= '' and may_have_forgotten_key(room.bucket, tonumber(retry_age)) then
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

  local to_clean_up = {}
  for _, name in ipairs(names) do
    if batches[name].messages[1] and deliver(batches[name], informed == '1') then
      to_clean_up[#to_clean_up + 1] = batches[name].room
    end
  end
  save(unpack(rooms))
  for _, room in ipairs(to_clean_up) do clean_up(room) end
  if informed == '1' then shrink_history(tonumber(max_size)) end
  if new_keys[1] then
    call('HSET', KEYS_HASH, unpack(new_keys))
    shrink_keys(tonumber(max_keys))
  end
  return results
end
