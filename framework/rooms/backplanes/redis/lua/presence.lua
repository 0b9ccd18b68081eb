-- Who is present, and with what meta. `pair` is a room's name and a member, packed together.

local function latest_meta(packed)
  local metas = packed and cmsgpack.unpack(packed) or {}
  return metas[1] and metas[#metas][2] or ''
end

-- Replaces the meta that one worker gives for a member. Returns the meta that counts, and whether it changed.
local function set_meta(worker, name, member, meta)
  local packed, metas = call('HGET', key('metas', name), member), {}
  for _, given in ipairs(packed and cmsgpack.unpack(packed) or {}) do
    -- A worker that has exited leaves its meta behind for the member's grace. That counts no longer.
    if given[1] ~= worker and call('HEXISTS', key('entered', given[1]), cmsgpack.pack(name, member)) == 1 then
      metas[#metas + 1] = given
    end
  end
  if meta ~= '' then metas[#metas + 1] = {worker, meta} end
  if metas[1] then
    call('HSET', key('metas', name), member, cmsgpack.pack(metas))
    meta = metas[#metas][2]
  elseif packed then
    call('HDEL', key('metas', name), member)
  end
  return meta, meta ~= latest_meta(packed)
end

local function announce(name, member, present, meta)
  push('room:' .. name, cmsgpack.pack({'Presence', name, member, present, meta}))
end

local function drop_member(pair)
  local name, member = cmsgpack.unpack(pair)
  call('ZREM', key('leaving'), pair)
  call('HDEL', key('metas', name), member)
  if call('HDEL', key('members', name), member) == 1 then
    announce(name, member, false, '')
    if call('EXISTS', key('members', name)) == 0 then clean_up(load(name)) end
  end
end

function operations.enter(worker, name, member, meta, grace)
  local pair = cmsgpack.pack(name, member)
  local is_new = call('HEXISTS', key('members', name), member) == 0
  if call('HSET', key('entered', worker), pair, grace) == 1 then
    call('HINCRBY', key('members', name), member, 1)
    call('ZREM', key('leaving'), pair)
  end
  local latest, changed = set_meta(worker, name, member, meta)
  if is_new or changed then announce(name, member, true, latest) end
end

function operations.exit(worker, name, member, grace)
  local pair = cmsgpack.pack(name, member)
  if call('HDEL', key('entered', worker), pair) == 0 then return end  -- it has been removed
  if call('HINCRBY', key('members', name), member, -1) > 0 then
    local latest, changed = set_meta(worker, name, member, '')
    if changed then announce(name, member, true, latest) end
  elseif tonumber(grace) > 0 then
    call('ZADD', key('leaving'), now + grace, pair)
  else
    drop_member(pair)
  end
end

function operations.members(name)
  local members, has_metas = {}, call('EXISTS', key('metas', name)) == 1
  for index, member in ipairs(call('HKEYS', key('members', name))) do
    members[index] = {member, latest_meta(has_metas and call('HGET', key('metas', name), member))}
  end
  return members
end

-- The snapshot is pushed instead of returned, so that it has its place among the room's other pushes.
function operations.snapshot(worker, name, token, has_history)
  local room = open(name)
  if has_history == '1' and not room.resumable then
    room.resumable = true
    save(room)
  end
  push('worker:' .. worker, cmsgpack.pack({
    'Snapshot', name, tonumber(token), {room.epoch, room.number}, operations.members(name),
    room.ended_until > now, room.refreshes,
  }))
end

-- Removals are numbered and listed, so that a worker that was cut off can find those that it missed.
function operations.remove(name, member, once)
  if is_repeat(once) then return end
  local pair, number = cmsgpack.pack(name, member), call('HINCRBY', CONTINUITY, 'removals', 1)
  for _, worker in ipairs(call('ZRANGE', key('workers'), 0, -1)) do call('HDEL', key('entered', worker), pair) end
  call('RPUSH', key('removals'), pair)
  call('LTRIM', key('removals'), -MAX_REMOVALS, -1)
  take_value(name, member)
  push('all', cmsgpack.pack({'NumberedRemoval', number, {'Removal', name, member}}))
  drop_member(pair)
end

-- `heard` is the number of the last removal that a worker has had, or '' if it is to be given none.
-- Returns the latest number, and the removals in between, or false if the list does not reach that far back.
local function removals_since(heard)
  local latest, missed = tonumber(call('HGET', CONTINUITY, 'removals') or 0), {}
  heard = tonumber(heard) or latest
  if heard > latest or latest - heard > call('LLEN', key('removals')) then return latest, false end
  for index, pair in ipairs(heard < latest and call('LRANGE', key('removals'), heard - latest, -1) or {}) do
    missed[index] = {cmsgpack.unpack(pair)}
  end
  return latest, missed
end
