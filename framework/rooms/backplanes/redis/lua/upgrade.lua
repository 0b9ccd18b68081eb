-- Converts what version 0.1 stored, which is layout 1. Messages, cursors and keys all carry over.
--
-- Servers of the two layouts cannot share a Redis: an old one would ignore refreshes and removals, and so go
-- on sending to users who have lost their access. So the upgrade waits until the old workers have gone. It
-- then makes `lineage` a string. The old script reads that key as a hash before it writes, and so fails.

local LAYOUT = 2

local function upgrade_room(name)
  local room = load(name)
  local old_epoch, old_number = unpack(call('HMGET', key('room', name), 'old_epoch', 'old_number'))
  if old_epoch then call('HSET', key('room', name), 'past', old_epoch .. ':' .. old_number .. ' ' .. room.past) end
  if room.length == 0 then return 0 end
  room.ttl, room.growth = expiry_at(room, -1) - now, #name + ROOM_OVERHEAD
  for _ = 1, room.length do  -- layout 1 stored "EXPIRY KIND", followed by the data
    local expiry, kind, data = call('LPOP', key('log', name)):match('^(%d+ )(.)(.*)$')
    local stored = expiry .. pack_message(kind, data)
    call('RPUSH', key('log', name), stored)
    room.growth = room.growth + size_of(stored)
  end
  local size = room.growth
  save(room)
  return size
end

local function upgrade_key(digest, expiry)
  local cursor = call('HGET', KEYS_HASH, digest)
  if cursor then
    call('HSET', KEYS_HASH, digest, whole(expiry - KEY_LIFE) .. ' ' .. cursor)
    queue_keys(UPGRADED, {digest}, expiry - KEY_LIFE)
  end
end

-- Returns 'ready', 'newer' if the layout is a later one, 'shared' while old workers are alive, or 'busy' if
-- it has done a part of the work and is to be called again.
function operations.upgrade()
  local layout = tonumber(call('GET', key('layout')) or 1)
  if layout >= LAYOUT then return layout == LAYOUT and 'ready' or 'newer' end
  if call('ZCOUNT', key('workers'), now, '+inf') > 0 then return 'shared' end
  if call('TYPE', key('lineage')).ok == 'hash' then call('RENAME', key('lineage'), CONTINUITY) end
  call('SET', key('lineage'), 'These rooms have been upgraded. See "layout".')

  local done = 0  -- bytes
  while done < 4 * 1024 * 1024 do
    local name = call('ZPOPMIN', key('published'))[1]
    local digest, expiry = unpack(call('ZPOPMIN', key('keys_due')))
    if not name and not digest then
      call('UNLINK', key('run'), key('size'), key('removed'), key('policies'))
      call('SET', key('layout'), LAYOUT)
      return 'ready'
    end
    if name then done = done + upgrade_room(name) end
    if digest then upgrade_key(digest, expiry) end
    done = done + 1024
  end
  return 'busy'
end
