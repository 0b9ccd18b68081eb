-- Who is present, and with what meta.

local REMOVALS_LIFE, REMOVALS_COUNT = 3600 * 1000, 10000

local function latest_meta(packed)
  local holders = packed and cmsgpack.unpack(packed) or {}
  return holders[1] and holders[#holders][2] or ''
end

-- Replace what one worker gives as a member's meta. Returns the meta that counts, and whether that changed.
local function set_meta(worker, room, member, meta)
  local packed, holders = call('HGET', key('metas', room), member), {}
  for _, holder in ipairs(packed and cmsgpack.unpack(packed) or {}) do
    if holder[1] ~= worker and call('HEXISTS', key('entered', holder[1]), cmsgpack.pack(room, member)) == 1 then
      holders[#holders + 1] = holder
    end
  end
  if meta ~= '' then holders[#holders + 1] = {worker, meta} end
  if holders[1] then
    call('HSET', key('metas', room), member, cmsgpack.pack(holders))
    meta = holders[#holders][2]
  elseif packed then
    call('HDEL', key('metas', room), member)
  end
  return meta, meta ~= latest_meta(packed)
end

local function announce(room, member, present, meta)
  push('room:' .. room, cmsgpack.pack({'Presence', room, member, present, meta}))
end

local function drop_member(pair)
  local room, member = cmsgpack.unpack(pair)
  call('ZREM', key('leaving'), pair)
  call('HDEL', key('metas', room), member)
  if call('HDEL', key('members', room), member) == 1 then announce(room, member, false, '') end
end

function operations.enter(worker, room, member, meta, grace)
  local pair = cmsgpack.pack(room, member)
  local is_new = call('HEXISTS', key('members', room), member) == 0
  if call('HSET', key('entered', worker), pair, grace) == 1 then
    call('HINCRBY', key('members', room), member, 1)
    call('ZREM', key('leaving'), pair)
  end
  local latest, changed = set_meta(worker, room, member, meta)
  if is_new or changed then announce(room, member, true, latest) end
end

function operations.exit(worker, room, member, grace)
  local pair = cmsgpack.pack(room, member)
  if call('HDEL', key('entered', worker), pair) == 0 then return end
  if call('HINCRBY', key('members', room), member, -1) > 0 then
    local latest, changed = set_meta(worker, room, member, '')
    if changed then announce(room, member, true, latest) end
  elseif tonumber(grace) > 0 then
    call('ZADD', key('leaving'), now + grace, pair)
  else
    drop_member(pair)
  end
end

function operations.members(room)
  local members, has_metas = {}, call('EXISTS', key('metas', room)) == 1
  for index, member in ipairs(call('HKEYS', key('members', room))) do
    members[index] = {member, latest_meta(has_metas and call('HGET', key('metas', room), member))}
  end
  return members
end

-- The snapshot is pushed and not returned, so that it has its place among the room's other pushes.
function operations.snapshot(worker, room, token)
  local epoch, number, ended = open(room)
  local fields = {'Snapshot', room, tonumber(token), {epoch, number}, operations.members(room), ended}
  push('worker:' .. worker, cmsgpack.pack(fields))
end

function operations.remove(room, member)
  local pair = cmsgpack.pack(room, member)
  for _, worker in ipairs(call('ZRANGE', key('workers'), 0, -1)) do call('HDEL', key('entered', worker), pair) end
  call('ZADD', key('removed'), now, pair)
  call('ZREMRANGEBYRANK', key('removed'), 0, -REMOVALS_COUNT - 1)
  call('PEXPIRE', key('removed'), REMOVALS_LIFE)
  push_as_trailer(room, {'Removal', room, member})
  drop_member(pair)
end

-- For a worker that has had no pushes for `away` ms: each removal since, with its age.
function operations.removals(away)
  local found, removals = call('ZRANGEBYSCORE', key('removed'), now - away, '+inf', 'WITHSCORES'), {}
  for index = 1, #found, 2 do
    local room, member = cmsgpack.unpack(found[index])
    removals[#removals + 1] = {room, member, now - found[index + 1]}
  end
  return removals
end
