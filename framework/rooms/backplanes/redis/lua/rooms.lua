-- Reading history, and what else is done to a room besides publishing.

local READ_COUNT = 16  -- messages are read this many at a time, since a few may fill a page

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
  clean_up(load(name))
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
  local room = load(name)
  if is_repeat(once) or not room.epoch then return end
  renew_epoch(room)
  room.refreshes = room.refreshes + 1
  save(room)
  push('room:' .. name, cmsgpack.pack({'Refresh', name, room.refreshes}))
end

function operations.finish(name, ttl, once)
  if is_repeat(once) then return end
  local room = open(name)
  if room.ended_until <= now then
    room.ended_until = now + ttl
    push('room:' .. name, cmsgpack.pack({'Ended', name}))
    clean_up(room)
  end
end

function operations.remember(name, field, value, replace, max_size)
  if value ~= '' then open(name) end
  local stored = take_value(name, field)
  if stored and replace == '0' then value = stored end
  if value ~= '' then store_value(name, field, value, tonumber(max_size)) end
  return value
end

function operations.unsubscribed(name, resumable)
  local room = load(name)
  if resumable == '1' then room.kept_until = now + EMPTY_ROOM_LIFE end
  room.resumable = room.resumable and has_subscribers(name)
  clean_up(room)
end
