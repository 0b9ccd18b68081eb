-- Converts what version 0.1 stored, which is layout 1. Messages, cursors and keys all carry over.
--
-- Servers of the two layouts cannot share a Redis: an old one would ignore refreshes and removals, and so go
-- on sending to users who have lost their access. So the upgrade waits until the old workers have gone. It
-- then makes `lineage` a string. The old script reads that key as a hash before it writes, and so fails.

local LAYOUT = 2

-- Layout 1 had a hash for each room, and stored a message as "EXPIRY KIND" followed by its data.
local function upgrade_room(name)
  local epoch, number, run, era, past, old_epoch, old_number, kept_until, ended_until = unpack(call('HMGET',
    key('room', name), 'epoch', 'number', 'run', 'era', 'past', 'old_epoch', 'old_number', 'kept_until', 'ended_until'))
  if not epoch then return 0 end
  local room = load(name)
  room.epoch, room.number, room.era = epoch, tonumber(number), (run or '') .. (era or '')
  room.past = (old_epoch and old_epoch .. ':' .. old_number .. ' ' or '') .. (past or '')
  room.kept_until, room.ended_until = tonumber(kept_until or 0), tonumber(ended_until or 0)
  for _ = 1, call('LLEN', key('log', name)) do
    local expiry, kind, data = call('LPOP', key('log', name)):match('^(%d+ )(.)(.*)$')
    store(room, {expiry .. pack_message(kind, data)})
    room.ttl = expiry_of(expiry) - now
  end
  save(room)
  call('UNLINK', key('room', name))
  return room.size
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
  if call('SET', key('lineage'), 'These rooms have been upgraded. See "layout".', 'NX') then
    call('ZUNIONSTORE', key('published'), 2, key('published'), key('due'))  -- now all rooms that are to be converted
  end

  local done = 0  -- bytes
  while done < 4 * 1024 * 1024 do
    local name = call('ZPOPMIN', key('published'))[1]
    local digest, expiry = unpack(call('ZPOPMIN', key('keys_due')))
    if not name and not digest then
      call('UNLINK', key('run'), key('size'), key('removed'), key('strays'), key('policies'))
      call('SET', key('layout'), LAYOUT)
      return 'ready'
    end
    if name then done = done + upgrade_room(name) end
    if digest then upgrade_key(digest, expiry) end
    done = done + 1024
  end
  return 'busy'
end
