-- Rooms, their messages and their history. hub/history.py explains how history is shared among rooms.

local PAST_SIZE = 1000  -- bytes, which is enough for some forty former epochs
local SHARED_DIGITS = 6  -- each epoch of a room starts with this many digits of the one before
local READ_COUNT = 16  -- messages are read this many at a time, since a few may fill a page

-- Reads a room into a table. `save` writes back what publishing and dropping messages change there.
local function load(name)
  local fields = call('HMGET', key('room', name),
    'epoch', 'number', 'run', 'era', 'past', 'pattern', 'ttl', 'kept_until', 'ended_until', 'refreshes')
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
    length = call('LLEN', key('log', name)),
    growth = 0,  -- the bytes that its history has gained since it was loaded
  }
end

local function charge_history(room, change)
  charge(key('sizes', room.pattern), room.name, change)
  charge(key('pattern_sizes'), room.pattern, change)
end

local function save(room)
  call('HSET', key('room', room.name), 'number', whole(room.number), 'pattern', room.pattern, 'ttl', whole(room.ttl))
  if room.growth ~= 0 then charge_history(room, room.growth) end
  if room.dropped_at then call('ZADD', key('dropped_at'), 'GT', room.dropped_at, bucket_of(room.name)) end
  room.growth = 0
end

-- Loads a room, and gives it a new epoch if it is new or its epoch is from an earlier era.
local function open(name)
  local room, continuity = load(name), call('HMGET', CONTINUITY, 'run', 'era')
  local run, era = continuity[1] or '', continuity[2] or ''
  if room.run ~= run or room.era ~= era then
    if room.epoch then
      room.past = (room.epoch .. ':' .. whole(room.number) .. ' ' .. room.past):sub(1, PAST_SIZE)
      clear_values(name)
    end
    local fresh = redis.sha1hex(run .. clock[1] .. clock[2] .. name):sub(1, 12)
    room.epoch = (room.epoch or ''):sub(1, SHARED_DIGITS) .. fresh
    room.number, room.refreshes = math.max(room.number, room.length), 0
    call('HSET', key('room', name), 'epoch', room.epoch, 'number', whole(room.number),
      'run', run, 'era', era, 'past', room.past, 'refreshes', 0)
    call('ZADD', key('due'), 'LT', now + EMPTY_ROOM_LIFE, name)
  end
  return room
end

-- Returns a stored message's expiry, its kind, and the index at which its data starts.
local function parse(stored)
  local space = stored:find(' ', 1, true)
  return tonumber(stored:sub(1, space - 1)), stored:sub(space + 1, space + 1), space + 2
end

local function size_of(stored)
  local _, _, start = parse(stored)
  return #stored - start + 1 + MESSAGE_OVERHEAD
end

local function expiry_at(room, index) return (parse(call('LINDEX', key('log', room.name), index))) end

local function drop_oldest(room)
  local stored = call('LPOP', key('log', room.name))
  local expiry = parse(stored)
  if expiry > now then room.dropped_at = math.min(expiry - room.ttl, now) end
  room.length = room.length - 1
  room.growth = room.growth - size_of(stored) - (room.length == 0 and #room.name + ROOM_OVERHEAD or 0)
end

local function has_subscribers(name) return call('PUBSUB', 'NUMSUB', CHANNELS .. 'room:' .. name)[2] > 0 end

-- Drops the messages that have expired, and the room itself if nothing is left of it.
local function tidy(room)
  while room.length > 0 and expiry_at(room, 0) <= now do drop_oldest(room) end
  if room.growth ~= 0 then save(room) end
  local next_due = room.length > 0 and expiry_at(room, 0) or math.max(room.kept_until, room.ended_until)
  if next_due > now then
    call('ZADD', key('due'), next_due, room.name)
  elseif has_subscribers(room.name) or call('EXISTS', key('members', room.name)) == 1 then
    call('ZADD', key('due'), now + EMPTY_ROOM_LIFE, room.name)
  else
    call('DEL', key('room', room.name))
    call('ZREM', key('due'), room.name)
    clear_values(room.name)
  end
end

local function shrink_history(max_size)
  for _ = 1, SWEEP_LIMIT * 20 do  -- any more is left to the next publish
    local sizes, total = call('ZRANGE', key('pattern_sizes'), 0, -1, 'WITHSCORES'), 0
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
      drop_oldest(room)
      save(room)
      if room.length == 0 then tidy(room) end
    end
  end
end

local function store_message(room, history, ttl, pattern, kind, data)
  if history > 0 then
    if room.length == 0 then
      room.pattern, room.growth, room.untidy = pattern, #room.name + ROOM_OVERHEAD, true
    end
    room.length = call('RPUSH', key('log', room.name), whole(now + ttl) .. ' ' .. kind .. data)
    room.ttl, room.growth = ttl, room.growth + #data + MESSAGE_OVERHEAD
  end
  if room.length > history then
    while room.length > history do drop_oldest(room) end
    if room.length == 0 then save(room) end  -- before a later message can change its pattern
  end
end

-- Returns the message's cursor, or the reason why it has none.
local function publish_one(room, informed, history, ttl, pattern, digest, once, retry_age, exclude, kind, data)
  if is_repeat(once) then return {'', 0} end
  if digest ~= '' then
    local first = find_key(digest)
    if first then return first end
    if retry_age ~= '' and may_have_forgotten_key(bucket_of(room.name), tonumber(retry_age)) then return 'unknown' end
  end
  if room.ended_until > now then return 'ended' end

  history, ttl = tonumber(history), tonumber(ttl)
  if not informed and room.length > 0 then
    history, ttl = math.max(history, room.length + 1), math.max(ttl, expiry_at(room, -1) - now)
  end
  room.number = room.number + 1
  store_message(room, history, ttl, pattern, kind, data)
  if digest ~= '' then store_key(bucket_of(room.name), digest, room.epoch, room.number, now) end

  -- Lua's MessagePack has no type for bytes, so the array's head (\150) and the data's (\198) are written here.
  local cursor = {room.epoch, room.number}
  local head = '\150' .. cmsgpack.pack('Entry', room.name, cursor, kind) .. '\198' .. struct.pack('>I4', #data)
  if push('room:' .. room.name, head .. data .. cmsgpack.pack(exclude)) == 0 and history == 0 then
    room.untidy = true
  end
  return cursor
end

-- Publishes a batch of messages, with ten arguments for each. Rooms are read and saved, and the bounds are
-- enforced, once for the whole batch. `informed` is '0' if no server has said what is to be kept. Then the
-- publisher cannot know the limits, so no history is dropped for the sake of its messages.
function operations.publish(max_size, max_keys, informed, ...)
  local arguments, by_name, rooms, results = {...}, {}, {}, {}
  for first = 1, #arguments, 10 do
    local name = arguments[first]
    if not by_name[name] then
      by_name[name] = open(name)
      rooms[#rooms + 1] = by_name[name]
    end
    results[#results + 1] = publish_one(by_name[name], informed == '1', unpack(arguments, first + 1, first + 9))
  end
  for _, room in ipairs(rooms) do
    save(room)
    if room.untidy then tidy(room) end  -- it has its first message to expire, or it may be of no more use
  end
  if informed == '1' then shrink_history(tonumber(max_size)) end
  shrink_keys(max_keys)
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
      local _, kind, from = parse(stored)
      page[#page + 1] = {kind, stored:sub(from)}
      size = size + #stored
      if size >= PAGE_SIZE then return page end
    end
  end
  return page
end

function operations.cursor_at(name, moment)
  local room, count = open(name), 0
  while count < room.length and expiry_at(room, -1 - count) >= moment + room.ttl do count = count + 1 end
  local dropped_at = count == room.length and call('ZSCORE', key('dropped_at'), bucket_of(name))
  if dropped_at and tonumber(dropped_at) >= tonumber(moment) then return {'', 0} end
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
  if resumable == '1' and room.epoch then
    room.kept_until = now + EMPTY_ROOM_LIFE
    call('HSET', key('room', name), 'kept_until', whole(room.kept_until))
  end
  tidy(room)
end
